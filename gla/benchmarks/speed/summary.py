"""The tables, charts and notes of a speed result. They are made from its JSON alone."""

from collections.abc import Iterator, Sequence
from typing import Any

from gla.benchmarks.reports.charts import Bar, Chart, svg
from gla.benchmarks.reports.report import Column, Report, Row, Table
from gla.benchmarks.speed import columns
from gla.benchmarks.speed.ratios import fastest, is_ours, name_of
from gla.benchmarks.speed.timing import FEWEST_FOR_SPREAD
from gla.errors import GlaError

_TITLES = {"decoder": "The decoder alone", "throughput": "Photo files to captions"}
_LEAST_NOISE = 0.03  # one engine's processes differ by this much, which no repeat in one shows
_CHART_KEY = (
    "Blue bars are gla's, and grey ones are the baselines: other runtimes with the same model.\n"
    "A bar is the median, and its line runs from the slowest repeat to the fastest.\n"
    "After it come the rate, the speed-up over PyTorch, and how many captions equal PyTorch's."
)
_TIE = f"Two times that differ by less than the sum of their spreads, or than {_LEAST_NOISE:.0%}."


def speed_report(result: dict[str, Any]) -> Report:
    rows = result["rows"]
    layouts = dict(columns.TABLES)
    if parts := dict.fromkeys(part for row in rows for part in row.get("encoder_parts_ms", ())):
        times = (Column(part, f"{{encoder_parts_ms[{part}]:.1f}}") for part in parts)
        layouts["Inside the fused encoder, in ms a photo"] = columns.table_of(*times)
    tables = [Table(t, own, list(filter(own[1].cell, rows))) for t, own in layouts.items()]
    tables.append(Table("Beside the earlier run", columns.CHANGES, result["comparison"]))
    engines = {row["engine"]: columns.ENGINES[row["engine"]][1] for row in rows}
    outcomes = [f"At batch {batch}, {_outcome(some)}." for batch, some in _by_batch(rows).items()]
    return Report(
        title=_TITLES[result["benchmark"]],
        headline=" ".join(outcomes) or "No engine ran.",
        method=f"The engines took turns on the same inputs and threads. {_CHART_KEY}",
        result=result,
        tables=tables,
        charts=_charts(result),
        notes=[*not_run_notes(result["not_run"]), *_notes(result)],
        terms=engines | {"tie": _TIE},
    )


def _by_batch(rows: Sequence[Row]) -> dict[int, list[Row]]:
    sizes = dict.fromkeys(row["batch"] for row in rows)
    return {batch: [row for row in rows if row["batch"] == batch] for batch in sizes}


def _outcome(rows: Sequence[Row]) -> str:
    """gla's fastest row against the fastest of all the baselines."""
    ours, theirs = fastest(filter(is_ours, rows)), fastest(r for r in rows if not is_ours(r))
    subject = ours or theirs
    assert subject
    if ours and theirs:
        speed = _margin(ours, theirs)
    else:
        absent = "no other runtime was" if ours else "gla was not"
        speed = f"captions {subject['photos_per_second']:,.1f} photos a second ({absent} timed)"
    outcome = f"{_title(subject)} {speed}"
    if compared := subject.get("compared"):
        same = subject["same_captions"]
        link, count = ("and", same) if 2 * same >= compared else ("but", f"only {same}")
        photos = f"{count} of {compared} photo{'s' * (compared > 1)}"
        outcome += f", {link} it gives the same caption as PyTorch for {photos}"
    if times_floor := subject.get("times_floor"):
        outcome += f"; it takes {times_floor:.1f} times the least time that this hardware allows"
    return outcome


def _margin(ours: Row, theirs: Row) -> str:
    other = f"the fastest other runtime in this run, {_title(theirs)}"
    faster, slower = sorted(row["median_ms"] for row in (ours, theirs))
    if slower / faster - 1 <= max((ours["spread"] or 0) + (theirs["spread"] or 0), _LEAST_NOISE):
        return f"ties with {other}"
    is_ahead = ours["median_ms"] == faster
    form = "is {:.2f} times as fast" if is_ahead else "takes {:.2f} times as long"
    margin = f"{form.format(slower / faster)} as {other}"
    return margin + " (on too few repeats to be sure)" * (ours["spread"] is None)


def _title(row: Row) -> str:
    return f"{columns.ENGINES[row['engine']][0]} in {row['precision']}"


def speed_chart(results: Sequence[Row], batches: Sequence[int]) -> str:
    if not (charts := [chart for result in results for chart in _charts(result, batches)]):
        raise GlaError(f"the results have no rows at batch {', '.join(map(str, batches))}")
    known = (result["hardware"] for result in results if isinstance(result.get("hardware"), dict))
    machines = (str(m.get("gpu") or f"{m.get('cpu')}, threads: {m.get('threads')}") for m in known)
    return svg(charts, "\n".join([*dict.fromkeys(machines), _CHART_KEY]))


def _charts(result: dict[str, Any], batches: Sequence[int] = ()) -> list[Chart]:
    """One for each batch size, or for each of `batches`."""
    title = _TITLES[result["benchmark"]]
    return [
        Chart(f"{title}, batch {batch}: photos a second", list(map(_bar, rows)))
        for batch, rows in _by_batch(result["rows"]).items()
        if not batches or batch in batches
    ]


def _bar(row: Row) -> Bar:
    rate, slowest, fastest = (
        1000 * row["batch"] / row[f"{t}_ms"] for t in ("median", "max", "min")
    )
    parts = [
        f"{rate:.3g}" if rate < 100 else f"{rate:,.0f}",
        Column("", "{speedup:.1f}x").cell(row),
        Column("", "{same_captions}/{compared} same").cell(row),
    ]
    label = name_of(row) + ", unstable" * bool(row.get("unstable"))
    return Bar(label, rate, " · ".join(filter(None, parts)), is_ours(row), (slowest, fastest))


def not_run_notes(not_run: Sequence[Row]) -> list[str]:
    """One for each engine and reason."""
    batches: dict[tuple[str, str], list[str]] = {}
    for row in not_run:
        batches.setdefault((name_of(row), row["reason"]), []).append(str(row["batch"]))
    return [
        f"not run: {name} at batch {', '.join(sizes)}: {reason}"
        for (name, reason), sizes in batches.items()
    ]


def _notes(result: dict[str, Any]) -> Iterator[str]:
    rows = result["rows"]
    if result.get("seeded"):
        yield (
            "the weights are random and not trained: the times are real, but the captions mean "
            "nothing, and int8 changes more of them than of a trained model's"
        )
    if unstable := [
        f"{name_of(row)} at batch {row['batch']} ({row['spread']:.0%})"
        for row in rows
        if row["unstable"]
    ]:
        yield f"unstable run; repeat it on an idle machine. The spread of: {', '.join(unstable)}"
    if any(row["spread"] is None for row in rows):
        yield f"with under {FEWEST_FOR_SPREAD} repeats, an unstable run goes unnoticed"
    if any("compared" not in row for row in rows):
        yield "with no --checkpoint there are no baselines, and the captions are not checked"
    if any(row.get("times_floor", 1) < 1 or row.get("share_of_peak", 0) > 1 for row in rows):
        yield "an engine beats the roofline, so the machine's rates were measured too low"
