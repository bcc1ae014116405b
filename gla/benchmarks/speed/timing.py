"""Fair timing of several engines in one run."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from time import perf_counter, sleep
from typing import Any

from gla.runtime.settings import Settings

UNSTABLE_SPREAD = 0.10
FEWEST_FOR_SPREAD = 3


@dataclass(frozen=True)
class Timing:
    median_ms: float
    min_ms: float
    max_ms: float
    # The distance between the quartiles, as a share of the median. It forgives a rare slow run.
    spread: float | None = field(default=None, compare=False)

    @classmethod
    def of(cls, times_ms: Sequence[float]) -> "Timing":
        median, spread = statistics.median(times_ms), None
        if len(times_ms) >= FEWEST_FOR_SPREAD:
            low, _, high = statistics.quantiles(times_ms, method="inclusive")
            spread = (high - low) / median
        return cls(median, min(times_ms), max(times_ms), spread)

    def fields(self) -> dict[str, Any]:
        return {**asdict(self), "unstable": (self.spread or 0) > UNSTABLE_SPREAD}


def pause_for(settings: Settings) -> float:
    """Seconds for the last engine's threads to stop spinning. A GPU would lower its clocks."""
    return 0 if settings.needs_gpu else 0.05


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
    return [Timing.of(times) for times in samples]
