"""Fair timing of several engines in one run."""

import contextlib
import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import sleep

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine
from gla.benchmarks.speed.engines.graph import Graph, GraphEngine
from gla.benchmarks.speed.ratios import add_ratios
from gla.benchmarks.workers import reason_of
from gla.runtime.settings import Settings

UNSTABLE_SPREAD = 0.10
FEWEST_FOR_SPREAD = 3


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    facts: Row  # what the result says of the work
    engines: Sequence[Engine]
    graphs: Sequence[Graph]  # that the baselines build
    # Measures an engine at a batch size. After each of its turns, it yields fields for its row.
    trial: Callable[[Engine, int], Iterator[Row]]

    def prepare(self, engine: Engine, batch: int) -> Row:
        """Builds what the cache lacks. A row gets a `reason` whenever its engine fails."""
        row = {"engine": engine.name, "precision": engine.precision, "batch": batch}
        if isinstance(engine, GraphEngine):
            with _noting_failure(row):
                engine.prepare(self.graphs, batch)
        return row

    def measure(self, prepared: Sequence[tuple[Engine, Row]]) -> None:
        """Fills the rows of one batch size. Taking turns spreads the machine's drift over all."""
        waiting = deque((e, row, self.trial(e, row["batch"])) for e, row in prepared if ran(row))
        while waiting:
            engine, row, trial = waiting.popleft()
            sleep(pause_for(engine.settings))
            with _noting_failure(row):
                if (fields := next(trial, None)) is not None:
                    row |= fields
                    waiting.append((engine, row, trial))
        add_ratios([row for _, row in prepared if ran(row)])


def ran(row: Row) -> bool:
    return "reason" not in row


@contextlib.contextmanager
def _noting_failure(row: Row) -> Iterator[None]:
    """One runtime's fault must not cost the others' rows."""
    try:
        yield
    except Exception as error:  # the runtimes' exceptions share no other base
        row["reason"] = reason_of(error)


def timing_of(times_ms: Sequence[float]) -> Row:
    """`spread` is the interquartile range over the median, which forgives a rare slow run."""
    median, spread = statistics.median(times_ms), None
    if len(times_ms) >= FEWEST_FOR_SPREAD:
        low, _, high = statistics.quantiles(times_ms, method="inclusive")
        spread = (high - low) / median
    times = {"median_ms": median, "min_ms": min(times_ms), "max_ms": max(times_ms)}
    return times | {"spread": spread, "unstable": (spread or 0) > UNSTABLE_SPREAD}


def pause_for(settings: Settings) -> float:
    """Seconds for the last engine's threads to stop spinning. A GPU would lower its clocks."""
    return 0 if settings.needs_gpu else 0.05
