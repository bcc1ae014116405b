"""One candidate's differences from the reference, and their statistics against the limits."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gla.parity.limits import Bound

STAGES = (
    "identity",
    "pixels",
    "objects",
    "masks",
    "features",
    "quantisation",
    "attention",
    "log_probabilities",
    "tokens",
    "end_to_end",
    "captions",
)
DECODER_STAGES = ("attention", "log_probabilities", "tokens")


class Quantity(NamedTuple):
    stage: str
    meaning: str
    item: str = ""  # what a photo has one value for; nothing if it has a single value
    is_count: bool = False  # each value is 0 or 1


QUANTITIES = {
    "pixels": Quantity("pixels", "pixel error, in grey levels"),
    "unmatched": Quantity("objects", "unmatched detections", "object", True),
    "boxes": Quantity("objects", "box error", "object"),
    "scores": Quantity("objects", "score error", "object"),
    "labels": Quantity("objects", "changed labels", "object", True),
    "encoder_near_ties": Quantity("objects", "photos with a near-tie in the encoder", "", True),
    "masks": Quantity("masks", "wrongly masked rows", "row", True),
    "scene_row": Quantity("features", "scene row error"),
    "object_rows": Quantity("features", "object row error", "object"),
    "row_order": Quantity("features", "cost of pairing objects by box and row, over either alone"),
    "unmatched_rows": Quantity("features", "unmatched rows without a box", "row", True),
    "boxless_rows": Quantity("features", "error of rows without a box", "row"),
    "row_lengths": Quantity("features", "row length error", "row"),
    "unused_range": Quantity("quantisation", "int8 range over the range in use", "tensor"),
    "attention": Quantity("attention", "attention error", "step"),
    "log_probabilities": Quantity("log_probabilities", "log-probability error", "step"),
    "sweep_log_probabilities": Quantity(
        "log_probabilities", "log-probability error with any word as input", "word"
    ),
    "sweep_attention": Quantity("attention", "attention error with any word as input", "word"),
    "near_tie": Quantity("tokens", "score gap where the searches part", "step"),
    "search_near_ties": Quantity("tokens", "photos with a near-tie in the search", "", True),
    "search_score": Quantity("tokens", "error of the search's score, per word"),
    "search_attention": Quantity("tokens", "error of the search's attention"),
    "divergence": Quantity("end_to_end", "KL divergence per word", "step"),
    "top_word": Quantity("end_to_end", "changed top-1 words", "step", True),
    "caption_score": Quantity("end_to_end", "error of the caption's score, per word"),
    "caption_near_tie": Quantity("captions", "score gap where the captions part", "step"),
    "changed_captions": Quantity("captions", "changed captions", "", True),
}
_SHARE_BELOW = {"maximum": 1, "90th percentile": 0.9, "median": 0.5}

# One photo's: for each quantity, a single value or one for each item.
Differences: TypeAlias = Mapping[str, float | Mapping[Any, float]]


class Finding(NamedTuple):
    verdict: str  # "fault", "near-tie", or "rounding" if it comes of a precision under fp32
    stage: str
    photo: str
    detail: str
    token: int | None = None  # counted from 0


class _Entry(NamedTuple):
    photo: str
    items: NDArray[Any]
    values: NDArray[np.float64]


class Tally:
    def __init__(self) -> None:
        self._entries: defaultdict[str, list[_Entry]] = defaultdict(list)
        self._faults: list[Finding] = []

    def record(self, photo: str, differences: Differences) -> None:
        for quantity, found in differences.items():
            by_item = found if isinstance(found, Mapping) else {0: found}
            values = np.fromiter(by_item.values(), np.float64)
            values[np.isnan(values)] = np.inf
            self._entries[quantity].append(_Entry(photo, np.array(list(by_item)), values))

    def fail(self, stage: str, photo: str, detail: str) -> None:
        """For a fault that has no size."""
        self._faults.append(Finding("fault", stage, photo, detail))

    def values(self, *quantities: str) -> NDArray[np.float64]:
        entries = (entry for quantity in quantities for entry in self._entries[quantity])
        return np.concatenate([np.empty(0), *(entry.values for entry in entries)])

    def of(self, photos: Container[str]) -> "Tally":
        """The differences of these photos alone."""
        part = Tally()
        for quantity, entries in self._entries.items():
            part._entries[quantity] = [entry for entry in entries if entry.photo in photos]
        part._faults = [fault for fault in self._faults if fault.photo in photos]
        return part

    def hardest(self, bound: Bound, photos: Iterable[str], count: int) -> set[str]:
        """`count` of the photos such that, if they keep `bound`, any `count` of them do.

        Each bound holds when a sum of one term for each photo is within its slack.
        """
        excess: defaultdict[str, float] = defaultdict(float)
        for photo, _, values in self._entries[bound.quantity]:
            if bound.statistic == "mean":
                excess[photo] += (values - bound.limit).sum()
            elif bound.statistic == "maximum":
                excess[photo] = max(excess[photo], values.max(initial=0))
            else:
                excess[photo] += (_SHARE_BELOW[bound.statistic] - (values <= bound.limit)).sum()
        return set(sorted(photos, key=lambda photo: -excess[photo])[:count])

    def judge(self, bounds: Iterable[Bound]) -> tuple[list[dict[str, Any]], list[Finding]]:
        """A record of each bound that had values, and each photo's first fault."""
        checks, faults = [], list(self._faults)
        for bound in sorted(bounds, key=lambda bound: list(QUANTITIES).index(bound.quantity)):
            if not (values := self.values(bound.quantity)).size:
                continue
            value, limit = _measure(bound, values)
            check = {
                "stage": QUANTITIES[bound.quantity].stage,
                "quantity": bound.quantity,
                "statistic": bound.statistic,
                "count": len(values),
                "value": value if math.isfinite(value) else None,
                "limit": limit,
                "passed": value <= limit,
            }
            checks.append(check)
            if not check["passed"]:
                faults += self._blame(check)
        first: dict[str, Finding] = {}
        for fault in sorted(faults, key=earliest):
            first.setdefault(fault.photo, fault)
        return checks, list(first.values())

    def _blame(self, check: Mapping[str, Any]) -> Iterator[Finding]:
        quantity = QUANTITIES[check["quantity"]]
        for photo, items, values in self._entries[check["quantity"]]:
            if (over := items[values > check["limit"]]).size:
                place = f", as for {quantity.item} {over[0]}" if quantity.item else ""
                token = int(over[0]) if quantity.item == "step" else None
                yield Finding("fault", quantity.stage, photo, describe_check(check) + place, token)


def _measure(bound: Bound, values: NDArray[np.float64]) -> tuple[float, float]:
    """The statistic, and its limit for this many values."""
    if bound.statistic == "mean":
        return float(values.mean()), bound.limit + bound.slack / len(values)
    if len(values) <= bound.slack:
        return 0, bound.limit
    kept = np.sort(values)[: len(values) - int(bound.slack)]
    share = _SHARE_BELOW[bound.statistic]
    return float(np.quantile(kept, share, method="inverted_cdf")), bound.limit


def earliest(finding: Finding) -> tuple[int, float]:
    """A decoder's steps feed each other, so there the step shows where a fault starts."""
    if finding.stage in ("attention", "log_probabilities"):
        return STAGES.index("attention"), math.inf if finding.token is None else finding.token
    return STAGES.index(finding.stage), 0


def figures(check: Mapping[str, Any]) -> tuple[str, str, str]:
    """What a check measured, its value and its limit, as text."""
    quantity, count, limit = QUANTITIES[check["quantity"]], check["count"], check["limit"]
    value = math.inf if check["value"] is None else check["value"]
    if not quantity.is_count:
        return f"{check['statistic']} {quantity.meaning}", f"{value:.3g}", f"{limit:.3g}"
    allowed = min(count, math.floor(limit * count + 1e-9))
    return quantity.meaning, f"{round(value * count)} of {count}", str(allowed)


def describe_check(check: Mapping[str, Any]) -> str:
    return "{}: {} (limit {})".format(*figures(check))


def share_of_limit(check: Mapping[str, Any]) -> float:
    value = math.inf if check["value"] is None else float(check["value"])
    return value and (value / check["limit"] if check["limit"] else math.inf)


def tightest(checks: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Each stage's check that is nearest its limit, and the counts of what was let pass."""
    chosen = {}
    for check in sorted(checks, key=share_of_limit):
        is_excuse = check["quantity"] in ("unmatched", "encoder_near_ties", "search_near_ties")
        chosen[check["quantity" if is_excuse else "stage"]] = check
    return sorted(chosen.values(), key=lambda check: STAGES.index(check["stage"]))
