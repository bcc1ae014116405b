"""The tables and notes of a parity result."""

import math
from collections.abc import Iterator
from typing import Any

from gla.benchmarks.reports.report import Column, Report, Table
from gla.parity.tally import FAILED, Check, describe_fault, faults_among, figures

_MOST_LISTED = 20
_COUNTS = (
    Column("back end", "{encoder} + {decoder}", True, "What ran the encoder, and the decoder."),
    Column("same captions", "{same_captions}/{photos}"),
)
_CHECKS = (
    Column("check", "{what}", is_text=True),
    Column("result", "{result}", True, "Not checked means that the photos are too few to fail."),
    Column("measured", "{value}"),
    Column("limit", "{limit}"),
    Column("in", "{subject}", True, "The bundle's file or the back end that was checked."),
    Column("at", "{where}", True, "The layer or the photo that was measured."),
)
_CHANGED = (
    Column("photo", "{photo}", is_text=True),
    Column("PyTorch", "{expected}", is_text=True),
    Column("bundle", "{found}", is_text=True),
    Column("on", "{subject}", is_text=True),
)
_METHOD = (
    "Each layer of the bundle is compared with the model's, on the model's own inputs and with "
    "its rounding taken out. Then each photo goes through the PyTorch model and through every back "
    "end, to measure what that rounding costs."
)


def parity_report(result: dict[str, Any]) -> Report:
    nearest = {check["what"]: check for check in sorted(result["checks"], key=_fraction_of_limit)}
    lines = []
    for check in reversed(nearest.values()):
        value, limit = figures(check)
        lines.append(check | {"value": value, "limit": limit})
    tables = [
        Table("Captions", _COUNTS, result["rows"]),
        Table("Each check, where it is nearest its limit", _CHECKS, lines),
        Table("Changed captions", _CHANGED, result["changed"][:_MOST_LISTED]),
    ]
    if faults := faults_among(result["checks"]):
        title = "Parity: faults found"
        headline = f"The bundle fails, and its first fault is in {describe_fault(faults[0])}."
    else:
        title = "Parity: no fault"
        headline = (
            "The bundle passes every check that could be made, and gives the same caption as "
            "PyTorch for {same_captions} of {photos} photos.".format_map(result["rows"][0])
        )
    return Report(
        title, result, tables, notes=list(_notes(result)), method=_METHOD, headline=headline
    )


def _fraction_of_limit(check: Check) -> float:
    if check.get("value") is not None and check.get("limit"):
        return float(check["value"] / check["limit"])
    return math.inf if check["result"] == FAILED else 0


def _notes(result: dict[str, Any]) -> Iterator[str]:
    yield from result["warnings"]
    for row in result["not_run"]:
        yield f"not run: {row['backend']}: {row['reason']}"
    for row in result["unreadable"][:_MOST_LISTED]:
        yield f"left out: {row['photo']}: {row['reason']}"
    for name in ("changed", "unreadable"):
        if (count := len(result[name])) > _MOST_LISTED:
            yield f"{_MOST_LISTED} of {count} are listed; --json holds all, under {name}"
