"""The ratios that targets are stated in, and their comparison with an earlier run's.

Times from two runs say little, because machines and their load differ. Ratios within a run keep.
"""

import itertools
import json
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from gla.benchmarks.reports.report import Row
from gla.core.files import read_json
from gla.errors import GlaError

EAGER, OURS = "torch-eager", ("gla", "libgla")


def name_of(row: Row) -> str:
    return f"{row['engine']} {row['precision']}"


def is_ours(row: Row) -> bool:
    return bool(row["engine"].startswith(OURS))


def agreement(expected: Sequence[str], found: Sequence[str]) -> Row:
    """`same_words` tells rounding, which changes a word or two, from a broken engine."""
    pairs = [(a.split(), b.split()) for a, b in zip(expected, found, strict=False)]
    return {
        "same_captions": sum(a == b for a, b in pairs),
        "compared": len(pairs),
        "same_words": statistics.mean(SequenceMatcher(None, a, b).ratio() for a, b in pairs),
    }


def fastest(rows: Iterable[Row]) -> Row | None:
    return min(rows, key=lambda row: row["median_ms"], default=None)


def add_ratios(rows: Sequence[Row]) -> None:
    """To the rows of one batch size. A ratio whose baseline did not run is None."""
    eager = next((row for row in rows if row["engine"] == EAGER), None)
    other = fastest(row for row in rows if not is_ours(row))
    for row in rows:
        row["photos_per_second"] = 1000 * row["batch"] / row["median_ms"]
        row["speedup"] = eager and eager["median_ms"] / row["median_ms"]
        if is_ours(row):
            row["fastest_baseline"] = other and name_of(other)
            row["vs_fastest"] = other and other["median_ms"] / row["median_ms"]


def read_result(path: Path) -> Row:
    """What the decoder or throughput benchmark wrote with --json."""
    match result := read_json(path, GlaError):
        case {"benchmark": "decoder" | "throughput", "rows": [_, *_] as rows}:
            for number, row in enumerate(rows, 1):
                if not _is_sound(row):
                    raise GlaError(f"{path}: row {number} lacks a name, or a figure over 0")
            return dict(result)
    raise GlaError(f"{path}: not a result of gla-bench decoder or throughput, with rows")


def _is_sound(row: object) -> bool:
    match row:
        case {"engine": str(), "precision": str(), **others}:
            figures = [others.get(name) for name in ("batch", "median_ms", "min_ms", "max_ms")]
            figures.append(others.get("speedup") or 1)
            return all(isinstance(n, int | float) and 0 < n < math.inf for n in figures)
    return False


def check_comparable(old: Row, new: Row, path: Path) -> None:
    """`new` need not have its rows yet."""
    for field in ("benchmark", "shape", "search"):
        if (was := old.get(field)) != json.loads(json.dumps(new[field])):
            raise GlaError(f"{path} measured other work: its {field} is {was}, not {new[field]}")
    if not any(compare(old["rows"], [])):
        raise GlaError(f"{path} has no ratio to compare with: it needs gla beside a baseline")


def compare(old: Sequence[Row], new: Sequence[Row], tolerance: float = 0) -> Iterator[Row]:
    """Each of the old run's ratios, beside this run's ratio against the same baseline."""
    times = {(name_of(row), row["batch"]): row["median_ms"] for row in new}
    for ours, other in itertools.product(filter(is_ours, old), old):
        is_yardstick = other["engine"] == EAGER or name_of(other) == ours.get("fastest_baseline")
        if is_yardstick and other["batch"] == ours["batch"]:
            change = {field: ours[field] for field in ("engine", "precision", "batch")}
            change |= {"against": name_of(other), "old": other["median_ms"] / ours["median_ms"]}
            our_time, their_time = (times.get((name_of(r), r["batch"])) for r in (ours, other))
            now = our_time and their_time and their_time / our_time
            verdict = "regressed" if now and now < change["old"] * (1 - tolerance) else "held"
            yield change | {"new": now, "verdict": verdict if now else "not measured"}
