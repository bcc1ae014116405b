"""One file's or back end's differences from the reference, held against the limits."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from gla.parity.limits import LIMITS, QUANTITIES, STAGES

Check: TypeAlias = dict[str, Any]  # as manifests and `gla-bench parity` store it
PASSED, FAILED, NOT_CHECKED = "passed", "FAILED", "not checked"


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
        if not count:
            return True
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
            if not (seen := self._seen.get(name)):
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


def share_of_limit(check: Mapping[str, Any]) -> float:
    if check.get("value") is not None and check.get("limit"):
        return float(check["value"] / check["limit"])
    return math.inf if check["result"] == FAILED else 0
