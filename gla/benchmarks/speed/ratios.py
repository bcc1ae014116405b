"""The ratios that targets are stated in, and their comparison with an earlier run's.

Times from two runs say little, because machines and their load differ. Ratios within a run keep.
"""

import json
import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.table import EAGER, is_ours
from gla.core.files import read_json
from gla.core.search import SearchOptions
from gla.errors import GlaError

SPEED_BENCHMARKS = ("decoder", "throughput")
_ROW_TYPES: dict[str, type | tuple[type, ...]] = {
    "engine": str,
    "precision": str,
    "batch": int,
    **dict.fromkeys(("median_ms", "min_ms", "max_ms"), (int, float)),
}
_FIGURES = ("batch", "median_ms", "min_ms", "max_ms", "speedup", "vs_fastest", "floor_ms")


def name_of(row: Row) -> str:
    return f"{row['engine']} {row['precision']}"


def agreement(expected: Sequence[Sequence[Hashable]], found: Sequence[Sequence[Hashable]]) -> Row:
    """`same_words` tells rounding, which changes a word or two, from a broken engine."""
    pairs = [(list(a), list(b)) for a, b in zip(expected, found, strict=True)]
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
        row["speedup"] = eager and eager["median_ms"] / row["median_ms"]
        if is_ours(row):
            row["fastest_baseline"] = other and name_of(other)
            row["vs_fastest"] = other and other["median_ms"] / row["median_ms"]


def read_result(path: Path) -> dict[str, Any]:
    """What the decoder or throughput benchmark wrote with --json."""
    saved = read_json(path, GlaError)
    result = saved if isinstance(saved, dict) else {}
    rows = result.get("rows")
    if result.get("benchmark") not in SPEED_BENCHMARKS or not isinstance(rows, list) or not rows:
        raise GlaError(f"{path}: not a result of gla-bench decoder or throughput, with rows")
    for number, row in enumerate(rows, 1):
        for field, kind in _ROW_TYPES.items():
            if not isinstance(row, dict) or not isinstance(row.get(field), kind):
                raise GlaError(f"{path}: row {number} lacks {field}, or has it as another type")
        for field in _FIGURES:
            value = row.get(field)
            if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
                raise GlaError(f"{path}: {field} of row {number} is {value!r}, not a number over 0")
    return result


def check_comparable(old: dict[str, Any], new: dict[str, Any], path: Path) -> None:
    """`new` need not have its rows yet. `old` may lack a field that gla has gained since."""
    unwritten = {"shape": new["shape"], "search": asdict(SearchOptions())}
    for field in ("benchmark", "shape", "search"):
        was = old.get(field, new[field])
        if isinstance(was, dict):
            was = unwritten[field] | was
        if json.loads(json.dumps(was)) != json.loads(json.dumps(new[field])):
            raise GlaError(f"{path} measured other work: its {field} is {was}, not {new[field]}")
    if not any(row.get("speedup") or row.get("vs_fastest") for row in filter(is_ours, old["rows"])):
        raise GlaError(f"{path} has no ratio to compare with: it needs gla beside a baseline")


def compare(old: Sequence[Row], new: Sequence[Row], tolerance: float) -> list[Row]:
    """Each of the old run's ratios, beside this run's ratio against the same baseline."""
    ours = dict(_identified(new))
    baselines = {(name_of(row), row["batch"]): row for row in new if not is_ours(row)}
    eager = next((name_of(row) for row in old if row["engine"] == EAGER), None)
    changes = []
    for identity, before in _identified(old):
        ratios = {
            str(before.get("fastest_baseline")): before.get("vs_fastest"),
            str(eager): before.get("speedup"),
        }
        for against, ratio in ratios.items():
            if not ratio:
                continue
            row, baseline = ours.get(identity), baselines.get((against, before["batch"]))
            now = baseline["median_ms"] / row["median_ms"] if row and baseline else None
            verdict = "regressed" if now and now < ratio * (1 - tolerance) else "held"
            changes.append(
                {field: before[field] for field in ("engine", "precision", "batch")}
                | {"against": against, "old": ratio, "new": now}
                | {"verdict": verdict if now else "not measured"}
            )
    return changes


def _identified(rows: Sequence[Row]) -> Iterator[tuple[tuple[str, int, int], Row]]:
    """gla's rows. Bundles of one precision are matched in their order, since folders move."""
    seen: Counter[tuple[str, int]] = Counter()
    for row in filter(is_ours, rows):
        seen[kind := (name_of(row), row["batch"])] += 1
        yield (*kind, seen[kind]), row
