"""The tables, charts and notes of a speed result. They are made from its JSON alone."""

from collections.abc import Iterator, Sequence
from typing import Any

from gla.benchmarks.reports.charts import Bar, Chart
from gla.benchmarks.reports.report import Column, Report, Row, Table
from gla.benchmarks.speed import columns
from gla.benchmarks.speed.engines.table import is_ours
from gla.benchmarks.speed.ratios import fastest, fastest_baseline, name_of
from gla.benchmarks.speed.timing import FEWEST_FOR_SPREAD

_TITLES = {"decoder": "The decoder alone", "throughput": "Photo files to captions"}
_UNITS = {"decoder": "captions", "throughput": "photos"}
_LEAST_NOISE = 0.03  # one engine's processes differ by this much, which no repeat in one shows
_METHOD = (
    "Engines took turns on the same inputs and threads. A bar is the median, and its whisker runs "
    "from the slowest repeat to the fastest. After it come the rate, the speed-up, and the count "
    "of captions that equal the reference's."
)
_TERMS = {
    "reference": "The PyTorch model in fp32, whose captions count as right.",
    "tie": "Two times that differ by less than the sum of their spreads, or by less than "
    f"{_LEAST_NOISE:.0%}.",
}


def speed_report(result: dict[str, Any]) -> Report:
    rows, kind = result["rows"], result["benchmark"]
    tables = [Table("Speed", columns.SPEED, rows)]
    for title, own_columns, field in columns.DETAILS:
        tables.append(Table(title, own_columns, [row for row in rows if row.get(field)]))
    parts = [
        row | {"part": part, "ms": ms, "share": ms / sum(row["encoder_parts_ms"].values())}
        for row in rows
        for part, ms in row.get("encoder_parts_ms", {}).items()
    ]
    tables.append(Table("Inside the fused encoder", columns.ENCODER_PARTS, parts))
    tables.append(Table("Beside the earlier run", columns.CHANGES, result.get("comparison", [])))
    notes = [*_failure_notes(result), *_notes(result)]
    charts = charts_of(result)
    return Report(_TITLES[kind], result, tables, charts, notes, _METHOD, _headline(rows), _TERMS)


def _by_batch(rows: Sequence[Row]) -> dict[int, list[Row]]:
    sizes = dict.fromkeys(row["batch"] for row in rows)
    return {batch: [row for row in rows if row["batch"] == batch] for batch in sizes}


def _headline(rows: Sequence[Row]) -> str:
    outcomes = [f"t batch {batch}, {_outcome(some)}" for batch, some in _by_batch(rows).items()]
    return f"A{'; a'.join(outcomes)}." if outcomes else "No engine ran."


def _outcome(rows: Sequence[Row]) -> str:
    """gla's fastest row against its fastest baseline or, lacking either, the two fastest rows."""
    pair = rows
    if (ours := fastest(filter(is_ours, rows))) and (baseline := fastest_baseline(ours, rows)):
        pair = [ours, baseline]
    winner, *others = sorted(pair, key=lambda row: row["median_ms"])
    if not others:
        return f"only {_label(winner, rows)} ran"
    loser = others[0]
    first, second = _label(winner, rows), _label(loser, rows)
    ratio = loser["median_ms"] / winner["median_ms"]
    if ratio - 1 <= max((winner["spread"] or 0) + (loser["spread"] or 0), _LEAST_NOISE):
        outcome = f"{first} and {second} tie within the noise"
    elif winner["spread"] is None:
        outcome = f"{first} leads {second} by {ratio:.2f} times, on too few repeats to be sure"
    else:
        outcome = f"{first} wins, {ratio:.2f} times as fast as {second}"
    if (overall := fastest(rows)) and overall["median_ms"] < winner["median_ms"]:
        outcome += f", but {_label(overall, rows)} is faster than both"
    return outcome


def charts_of(result: dict[str, Any], batches: Sequence[int] = ()) -> list[Chart]:
    """One for each batch size, or for each of `batches`."""
    kind = result["benchmark"]
    return [
        Chart(
            f"{_TITLES[kind]}, batch {batch}: {_UNITS[kind]} a second",
            [_bar(row, _label(row, rows)) for row in rows],
        )
        for batch, rows in _by_batch(result["rows"]).items()
        if not batches or batch in batches
    ]


def _label(row: Row, rows: Sequence[Row]) -> str:
    is_ambiguous = [*map(name_of, rows)].count(name_of(row)) > 1
    return f"{name_of(row)} ({row.get('bundle')})" if is_ambiguous else name_of(row)


def _bar(row: Row, label: str) -> Bar:
    slowest, rate, fastest = (
        1000 * row["batch"] / row[f"{t}_ms"] for t in ("max", "median", "min")
    )
    parts = [
        f"{rate:.3g}" if rate < 100 else f"{rate:,.0f}",
        Column("", "{speedup:.1f}x").cell(row),
        Column("", "{same_captions}/{compared} same").cell(row),
        "unstable" if row.get("unstable") else "",
    ]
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


def _failure_notes(result: dict[str, Any]) -> Iterator[str]:
    def engines(rows: Sequence[Row]) -> set[tuple[str, str | None]]:
        return {(name_of(row), row.get("bundle")) for row in rows if row["engine"] != "roofline"}

    failed = engines(result["not_run"])
    yield f"engines that failed: {len(failed)} of {len(failed | engines(result['rows']))}"
    yield from not_run_notes(result["not_run"])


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
    if any(row.get("compared_in") == "the export" for row in rows):
        yield (
            "with no --checkpoint there are no baselines and no share of the int8 peak, and “same” "
            "is the count from the bundle's export, on other photos"
        )
    if any(row.get("times_floor", 1) < 1 or row.get("share_of_peak", 0) > 1 for row in rows):
        yield "an engine beats the roofline, so the machine's rates were measured too low"
