"""Fair timing of several engines in one run."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter, sleep


@dataclass(frozen=True)
class Timing:
    median_ms: float
    min_ms: float
    max_ms: float
    repeats: int


def time_in_turns(
    calls: Sequence[Callable[[], object]], repeats: int, pause: float
) -> list[Timing]:
    """Time calls that are already warm. Taking turns spreads the machine's drift over all."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats):
        for call, times in zip(calls, samples, strict=True):
            sleep(pause)
            start = perf_counter()
            call()
            times.append(1000 * (perf_counter() - start))
    return [Timing(statistics.median(times), min(times), max(times), repeats) for times in samples]
