"""The tables, charts and notes of a speed result. They are made from its JSON alone."""

from collections.abc import Iterator, Sequence
from typing import Any

from gla.benchmarks.reports.charts import Bar, Chart
from gla.benchmarks.reports.report import DECODER_COLUMNS, Column, Report, Row, Table
from gla.benchmarks.speed.ratios import name_of
from gla.benchmarks.speed.selection import is_ours
from gla.benchmarks.speed.timing import FEWEST_FOR_SPREAD

_ENGINE = (
    Column("engine", "{engine}", is_text=True),
    Column("precision", "{precision}", is_text=True),
    Column("bundle", "{bundle}", is_text=True),
    Column("batch", "{batch}"),
)
_SPEED = (
    *_ENGINE,
    Column("photos/s", "{photos_per_second:.2f}"),
    Column("spread", "{spread:.0%}"),
    Column("p50 ms", "{p50_ms:.1f}"),
    Column("p90 ms", "{p90_ms:.1f}"),
    Column("p99 ms", "{p99_ms:.1f}"),
    Column("speed-up", "{speedup:.2f}x"),
    Column("vs fastest", "{vs_fastest:.2f}x"),
    Column("same", "{same_captions}/{compared}"),
    Column("words", "{same_words:.0%}"),
    Column("fastest alike", "{fastest_baseline}", is_text=True),
)
_COSTS = (
    *_ENGINE,
    *(Column(f"{s} ms", f"{{stages_ms[{s}]:.1f}}") for s in ("load", "encoder", "decoder")),
    Column("cold start s", "{cold_start_s:.1f}"),
    Column("peak MB", "{peak_memory_mb:.0f}"),
    Column("back end", "{backend}", is_text=True),
)
_FLOOR = (
    *_ENGINE,
    Column("read GB/s", "{bandwidth_gb_s:.1f}"),
    Column("arithmetic GOP/s", "{arithmetic_gop_s:.0f}"),
    Column("bound by", "{floor_bound}", is_text=True),
    Column("floor ms", "{floor_ms:.2f}"),
    Column("median ms", "{median_ms:.2f}"),
    Column("of floor", "{times_floor:.2f}x"),
)
_CHANGES = (
    *_ENGINE,
    Column("against", "{against}", is_text=True),
    Column("old", "{old:.2f}x"),
    Column("new", "{new:.2f}x"),
    Column("verdict", "{verdict}", is_text=True),
)
_TITLES = {"decoder": "The decoder alone", "throughput": "Photo files to captions"}
_UNITS = {"decoder": "captions", "throughput": "photos"}
_METHOD = (
    "Engines took turns on the same inputs and threads. A bar is the median, and its whisker the "
    "slowest and fastest run. “Speed-up” is against PyTorch eager, and “vs fastest” against the "
    "fastest baseline of like precision, float or int8. “Same” counts the captions that equal the "
    "fp32 reference's, and “words” is the share of words that the two have in common."
)


def speed_report(result: dict[str, Any]) -> Report:
    rows = result["rows"]
    if result["benchmark"] == "decoder":
        floors = [row for row in rows if "floor_ms" in row]
        tables = [Table("Speed", DECODER_COLUMNS, rows), Table("The floor", _FLOOR, floors)]
    else:
        tables = [Table("Speed", _SPEED, rows), Table("Stages of a photo, and costs", _COSTS, rows)]
    tables.append(changes_table(result))
    notes = [*not_run_notes(result["not_run"]), *_notes(rows)]
    return Report(_TITLES[result["benchmark"]], result, tables, charts_of(result), notes, _METHOD)


def changes_table(result: dict[str, Any]) -> Table:
    return Table("Ratios beside the earlier run's", _CHANGES, result.get("comparison", []))


def charts_of(result: dict[str, Any], batches: Sequence[int] = ()) -> list[Chart]:
    """One for each batch size, or for each of `batches`."""
    rows, kind = result["rows"], result["benchmark"]
    charts = []
    for batch in dict.fromkeys(row["batch"] for row in rows):
        if not batches or batch in batches:
            shown = [row for row in rows if row["batch"] == batch]
            names = [name_of(row) for row in shown]
            bars = [_bar(row, names.count(name_of(row)) > 1) for row in shown]
            charts.append(Chart(f"{_TITLES[kind]}, batch {batch}: {_UNITS[kind]} a second", bars))
    return charts


def _bar(row: Row, needs_bundle: bool) -> Bar:
    slowest, rate, fastest = (
        1000 * row["batch"] / row[f"{t}_ms"] for t in ("max", "median", "min")
    )
    parts = [
        f"{rate:.3g}" if rate < 100 else f"{rate:,.0f}",
        Column("", "{speedup:.1f}x").cell(row),
        Column("", "{same_captions}/{compared} same").cell(row),
        "unstable" if row.get("unstable") else "",
    ]
    label = f"{name_of(row)} ({row.get('bundle')})" if needs_bundle else name_of(row)
    return Bar(label, rate, " · ".join(filter(None, parts)), is_ours(row), (slowest, fastest))


def not_run_notes(not_run: Sequence[Row]) -> list[str]:
    """One for each engine and reason."""
    batches: dict[tuple[str, str], list[str]] = {}
    for row in not_run:
        sizes = batches.setdefault((name_of(row), row["reason"]), [])
        sizes.extend([str(row["batch"])] if row["batch"] else [])
    return [
        f"not run: {name}{' at batch ' if sizes else ''}{', '.join(sizes)}: {reason}"
        for (name, reason), sizes in batches.items()
    ]


def _notes(rows: Sequence[Row]) -> Iterator[str]:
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
            "with no --checkpoint there are no baselines, and “same” is the count from the "
            "bundle's export, on other photos"
        )
    if any(row.get("times_floor", 1) < 1 for row in rows):
        yield "gla is under the floor, so the machine's rates were measured too low"
