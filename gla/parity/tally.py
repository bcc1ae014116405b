"""What the gate finds: each file's or back end's differences, held against the limits."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from gla.errors import ParityError
from gla.parity.limits import LIMITS, QUANTITIES, STAGES

Check: TypeAlias = dict[str, Any]  # as manifests and `gla-bench parity` store it
PASSED, FAILED, NOT_CHECKED = "passed", "FAILED", "not checked"


class ReportedFault(ParityError):
    """Ends the gate, whose report has the fault. Later checks would only repeat it."""


@dataclass
class _Seen:
    count: int = 0
    total: float = 0
    largest: float = -1
    where: str = ""  # the first place that is past the limit, or else the worst


class Tally:
    def __init__(self, subject: str, precision: str) -> None:
        self.subject, self.precision = subject, precision
        self._column = list(LIMITS).index(precision)
        self._seen: defaultdict[str, _Seen] = defaultdict(_Seen)
        self._faults: dict[str, str] = {}

    def record(self, quantity: str, value: Any, where: str, count: int = 1) -> bool:
        """Add `value`, the total over `count` items. Returns whether it is within the limit."""
        kind, seen = QUANTITIES[quantity], self._seen[quantity]
        limit, value = kind.limits[self._column], math.inf if math.isnan(value) else float(value)
        seen.count, seen.total = seen.count + count, seen.total + value
        if value > seen.largest and (seen.largest <= limit or kind.statistic != "largest"):
            seen.where = where
        seen.largest = max(seen.largest, value)
        return bool(value <= limit)

    def fail(self, stage: str, detail: str) -> None:
        """For a fault that has no size. A stage keeps its first."""
        self._faults.setdefault(stage, detail)

    def checks(self) -> Iterator[Check]:
        for stage, detail in self._faults.items():
            yield {"subject": self.subject, "stage": stage, "what": detail, "result": FAILED}
        for name, kind in QUANTITIES.items():
            if not (seen := self._seen[name]).count:
                continue
            limit = kind.limits[self._column]
            allowed = limit * seen.count + kind.slack[self._column]
            what, value = f"largest {kind.meaning}", seen.largest
            if kind.statistic == "mean":
                what, value = f"mean {kind.meaning}", seen.total / seen.count
                limit = allowed / seen.count
            elif kind.statistic == "count":
                what, value, limit = kind.meaning, round(seen.total), math.floor(allowed + 1e-9)
            check: Check = {"subject": self.subject, "stage": kind.stage, "what": what}
            check |= {"value": value if math.isfinite(value) else None, "count": seen.count}
            if kind.statistic == "count" and limit >= seen.count:
                yield check | {"result": NOT_CHECKED}
            else:
                result = PASSED if value <= limit else FAILED
                yield check | {"limit": limit, "where": seen.where, "result": result}


@dataclass
class Report:
    precision: str
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)
    # For each encoder and decoder, of the user's own photos: photos, same_captions and near_ties.
    counts: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)
    changed: list[dict[str, str]] = field(default_factory=list)  # the captions that differ
    warnings: list[str] = field(default_factory=list)
    not_run: list[dict[str, str]] = field(default_factory=list)
    unreadable: list[dict[str, str]] = field(default_factory=list)

    def tally(self, subject: str, precision: str = "") -> Tally:
        key = subject, precision or self.precision
        return self.tallies.setdefault(key, Tally(*key))

    @property
    def checks(self) -> list[Check]:
        return [check for tally in self.tallies.values() for check in tally.checks()]

    def raise_on_fault(self) -> None:
        if faults_among(self.checks):
            raise as_error(self.checks)

    def to_json(self) -> dict[str, Any]:
        rows = [{"encoder": e, "decoder": d, **row} for (e, d), row in self.counts.items()]
        lists = "checks", "changed", "warnings", "not_run", "unreadable"
        return {"rows": rows} | {name: getattr(self, name) for name in lists}


def figures(check: Mapping[str, Any]) -> tuple[str, str]:
    """A check's value and its limit, as text. A fault that has no size has neither."""
    value = check.get("value", "")
    if isinstance(value, int):
        value = f"{value} of {check['count']}"
    elif value != "":
        value = "not finite" if value is None else f"{value:.3g}"
    limit = check.get("limit", "")
    return value, f"{limit:.3g}" if isinstance(limit, float) and limit < 1000 else str(limit)


def describe_check(check: Mapping[str, Any]) -> str:
    value, limit = figures(check)
    if check["result"] == NOT_CHECKED:
        return f"{check['what']}: {value} (not checked: the sample is too small)"
    return f"{check['what']}: {value} (limit {limit})" if value else str(check["what"])


def describe_fault(check: Mapping[str, Any]) -> str:
    where = f", at {check['where']}" if "where" in check else ""
    return f"{check['subject']}: {describe_check(check)}{where}"


def faults_among(checks: Iterable[Check]) -> list[Check]:
    """The one nearest the cause comes first."""
    failed = (check for check in checks if check["result"] == FAILED)
    return sorted(failed, key=lambda check: STAGES.index(check["stage"]))


def as_error(checks: Iterable[Check]) -> ReportedFault:
    first, *_ = faults_among(checks)
    return ReportedFault(f"parity failed at the {first['stage']} stage: {describe_fault(first)}")
