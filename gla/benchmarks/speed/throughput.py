"""Photo files to captions. Every engine is handed one batch at a time, and waited for."""

import contextlib
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.agreement import agreement
from gla.benchmarks.speed.entrants import Entrant
from gla.benchmarks.speed.ratios import add_ratios
from gla.benchmarks.speed.selection import noting_failure
from gla.benchmarks.speed.timing import Timing
from gla.benchmarks.speed.workers import Opener, Pass, Worker

log = logging.getLogger("gla")
WARM_UP_PHOTOS = 4
PERCENTILES = (50, 90, 99)


@dataclass
class _Runner:
    entrant: Entrant
    worker: Worker
    backend: str
    cold_start_s: float
    passes: list[Pass] = field(default_factory=list)


def whole_batches(sample: int, batch: int) -> int:
    """The photos that a pass takes. Baselines are built for one size, so every batch is full."""
    return math.ceil(sample / batch) * batch


class Throughput:
    def __init__(
        self,
        entrants: Sequence[Entrant],
        photos: Sequence[Path],
        reference_captions: Sequence[str] | None,
        pause: float,
    ) -> None:
        self._entrants, self._photos = entrants, photos
        self._expected, self._pause = reference_captions, pause
        self.not_run: list[Row] = []

    def prepare(self, batch: int) -> list[tuple[Entrant, Opener]]:
        prepared = []
        for entrant in self._entrants:
            with self._noting_failure(entrant, batch):
                prepared.append((entrant, entrant.prepare(batch)))
        return prepared

    def measure(
        self, prepared: Sequence[tuple[Entrant, Opener]], batch: int, sample: int, repeats: int
    ) -> list[Row]:
        files = list(itertools.islice(itertools.cycle(self._photos), whole_batches(sample, batch)))
        batches = [files[first : first + batch] for first in range(0, len(files), batch)]
        with _workers() as workers:
            runners: list[_Runner] = []
            for entrant, opener in prepared:
                log.info("batch %d: starting %s %s", batch, entrant.engine, entrant.precision)
                with self._noting_failure(entrant, batch):
                    runners.append(self._start(entrant, opener, batches[0], workers))
            for turn in range(repeats):
                log.info("batch %d: pass %d of %d", batch, turn + 1, repeats)
                runners = list(self._one_pass_each(runners, batches))
            rows = []
            for runner in runners:
                with self._noting_failure(runner.entrant, batch):
                    rows.append(self._row(runner, batches))
        add_ratios(rows)
        return rows

    def _start(
        self, entrant: Entrant, opener: Opener, files: Sequence[Path], workers: list[Worker]
    ) -> _Runner:
        sleep(self._pause)
        start = perf_counter()
        workers.append(worker := Worker())
        backend = worker.open(opener)
        worker.caption([files])
        cold_start_s = perf_counter() - start
        worker.caption([files] * math.ceil(WARM_UP_PHOTOS / len(files) - 1))
        return _Runner(entrant, worker, backend, cold_start_s)

    def _one_pass_each(
        self, runners: Sequence[_Runner], batches: Sequence[Sequence[Path]]
    ) -> Iterator[_Runner]:
        """Yields those that did not fail."""
        for runner in runners:
            sleep(self._pause)
            with self._noting_failure(runner.entrant, len(batches[0])):
                runner.passes.append(runner.worker.caption(batches))
                yield runner

    def _row(self, runner: _Runner, batches: Sequence[Sequence[Path]]) -> Row:
        batch = len(batches[0])
        latencies = np.array([done.latencies_ms for done in runner.passes])  # [passes, batches]
        timing = Timing.of(latencies.mean(axis=1).tolist())
        return {
            **runner.entrant.fields(batch),
            "backend": runner.backend,
            **timing.fields(),
            "photos_per_second": 1000 * batch / timing.median_ms,
            **{f"p{share}_ms": float(np.percentile(latencies, share)) for share in PERCENTILES},
            "calls": latencies.size,
            "cold_start_s": runner.cold_start_s,
            "peak_memory_mb": runner.worker.peak_memory_mb(),  # before the stages load again
            "stages_ms": runner.worker.stage_ms(batches[0]),
            **self._agreement(runner),
        }

    def _agreement(self, runner: _Runner) -> Row:
        if self._expected is not None:
            pairs = zip(self._expected, runner.passes[-1].captions, strict=False)
            expected, found = zip(*((a.split(), b.split()) for a, b in pairs), strict=True)
            return agreement(expected, found) | {"compared_in": "this run"}
        # With no checkpoint there is no reference to run, but the export gate had one.
        bundle = runner.entrant.bundle
        gate = next(iter(bundle.manifest.parity), {}) if bundle else {}
        counts = {"same_captions": gate.get("same_captions"), "compared": gate.get("photos")}
        return counts | {"same_words": None, "compared_in": "the export"}

    def _noting_failure(self, entrant: Entrant, batch: int) -> AbstractContextManager[None]:
        return noting_failure(self.not_run, **entrant.fields(batch))


@contextlib.contextmanager
def _workers() -> Iterator[list[Worker]]:
    workers: list[Worker] = []
    is_interrupted = True
    try:
        yield workers
        is_interrupted = False
    finally:
        for worker in workers:
            worker.close(wait=not is_interrupted)
