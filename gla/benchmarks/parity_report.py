"""The tables, chart and notes of a parity result."""

from collections.abc import Iterator
from typing import Any

from gla.benchmarks.reports.charts import Bar, Chart
from gla.benchmarks.reports.report import Column, Report, Table
from gla.parity.tally import figures, share_of_limit, tightest

_MOST_LISTED = 20
_ROUTE = (
    Column("encoder", "{encoder}", is_text=True),
    Column("decoder", "{decoder}", is_text=True),
)
_COUNTS = (
    *_ROUTE,
    Column("decoder in", "{decoder_precision}", is_text=True),
    Column("same captions", "{same_captions}/{photos}"),
    Column("near-ties", "{near_ties}"),
    Column("rounding", "{rounding}"),
    Column("unmatched objects", "{unmatched_objects}/{objects}"),
    Column("faults", "{faults}"),
)
_CHECKS = (
    Column("stage", "{stage}", is_text=True),
    Column("check", "{what}", is_text=True),
    Column("measured", "{value}"),
    Column("limit", "{limit}"),
    Column("result", "{result}", is_text=True),
    *_ROUTE,
)
_DIFFERENCES = (
    *_ROUTE,
    *(
        Column(stage.replace("_", "-"), f"{{{stage}:.2g}}")
        for stage in ("pixels", "objects", "features", "attention", "log_probabilities")
    ),
)
_FINDINGS = (
    Column("verdict", "{verdict}", is_text=True),
    Column("stage", "{stage}", is_text=True),
    Column("token", "{token}"),
    Column("word", "{word}", is_text=True),
    *_ROUTE,
    Column("photo", "{photo}", is_text=True),
    Column("detail", "{detail}", is_text=True),
)
_METHOD = (
    "Each photo went through the PyTorch reference and through every back end. Up to the tokens "
    "stage both sides had equal inputs, so a photo is listed at the first stage that diverges."
)
_TERMS = {
    "fault": "A check is past its limit, and this photo is among those past it.",
    "near-tie": "Another choice between two that the reference scores almost alike.",
    "rounding": "A caption changed by features that are within a lower precision's limits.",
    "unmatched objects": "Detections that only one side reports, out of all that either does.",
}


def parity_report(result: dict[str, Any]) -> Report:
    rows, findings = result["rows"], result["findings"]
    checks = tightest(
        check | {"encoder": row["encoder"], "decoder": row["decoder"]}
        for row in rows
        for check in row["checks"]
    )
    lines, bars = [], []
    for check in checks:
        what, value, limit = figures(check)
        outcome = "passed" if check["passed"] else "FAILED"
        lines.append({**check, "what": what, "value": value, "limit": limit, "result": outcome})
        bars.append(Bar(what, min(share_of_limit(check), 2), f"{value} (limit {limit})", True))
    largest = [row | {"objects": None} | row["largest_differences"] for row in rows]
    tables = [
        Table("Captions", _COUNTS, rows),
        Table("Each stage's check that is nearest its limit, on any back end", _CHECKS, lines),
        Table("The largest differences, unmatched objects included", _DIFFERENCES, largest),
        Table("Where photos diverge", _FINDINGS, findings[:_MOST_LISTED]),
    ]
    chart = Chart("Those checks, as a share of their limits", [*bars, Bar("the limit", 1, "100%")])
    title, headline = "Parity: no fault", "Every back end is within every limit."
    if any(row["faults"] for row in rows):
        title = "Parity: faults found"
        headline = "The first fault is at the {stage} stage: {detail}.".format_map(findings[0])
    return Report(title, result, tables, [chart], list(_notes(result)), _METHOD, headline, _TERMS)


def _notes(result: dict[str, Any]) -> Iterator[str]:
    for row in result["not_run"]:
        yield f"not run: {row['backend']}: {row['reason']}"
    for row in result["unreadable"][:_MOST_LISTED]:
        yield f"left out: {row['photo']}: {row['reason']}"
    for name in ("findings", "unreadable"):
        if (count := len(result[name])) > _MOST_LISTED:
            yield f"{_MOST_LISTED} of {count} are listed; --json holds all, under {name}"
