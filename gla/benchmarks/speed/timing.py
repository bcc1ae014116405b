"""Fair timing of several engines in one run."""

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter, sleep

from gla.benchmarks.reports.report import Row
from gla.runtime.settings import Settings

UNSTABLE_SPREAD = 0.10
FEWEST_FOR_SPREAD = 3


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


def time_in_turns(calls: Sequence[Callable[[], object]], repeats: int, pause: float) -> list[Row]:
    """Time calls that are already warm. Taking turns spreads the machine's drift over all."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats):
        for call, times in zip(calls, samples, strict=True):
            sleep(pause)
            start = perf_counter()
            call()
            times.append(1000 * (perf_counter() - start))
    return [timing_of(times) for times in samples]
