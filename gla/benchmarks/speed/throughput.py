"""Photo files to captions. Every engine is handed one batch at a time, and waited for."""

import contextlib
import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine
from gla.benchmarks.speed.engines.on_gla import BundleEngine
from gla.benchmarks.speed.failures import noting_failure
from gla.benchmarks.speed.ratios import agreement
from gla.benchmarks.speed.roofline import int8_peak
from gla.benchmarks.speed.timing import Timing, pause_for
from gla.benchmarks.speed.workers import Pass, Worker
from gla.bundle.reader import open_bundle
from gla.runtime.settings import Settings

log = logging.getLogger("gla")
WARM_UP_PHOTOS = 4
PERCENTILES = (50, 90, 99)


def whole_batches(sample: int, batch: int) -> int:
    """The photos that a pass takes. Baselines are built for one size, so every batch is full."""
    return math.ceil(sample / batch) * batch


@dataclass
class _Running:
    engine: Engine
    worker: Worker
    row: Row
    passes: list[Pass] = field(default_factory=list)


@dataclass
class ThroughputBenchmark:
    settings: Settings
    photos: Sequence[Path]
    sample: int
    repeats: int
    # With a checkpoint: the reference's caption of each photo, and its encoder's work on one.
    expected: Sequence[str] | None = None
    encoder_operations: int | None = None

    def measure(self, engines: Sequence[Engine], batch: int, not_run: list[Row]) -> list[Row]:
        photos = itertools.cycle(self.photos)
        count = whole_batches(self.sample, batch) // batch
        batches = [list(itertools.islice(photos, batch)) for _ in range(count)]
        running, rows = [], []
        with contextlib.ExitStack() as workers:
            for engine in engines:
                log.info("batch %d: starting %s %s", batch, engine.name, engine.precision)
                with noting_failure(not_run, engine.fields(batch)):
                    running.append(self._start(engine, batches[0], workers))
            for turn in range(self.repeats):
                log.info("batch %d: pass %d of %d", batch, turn + 1, self.repeats)
                for each in running:
                    sleep(pause_for(self.settings))
                    with noting_failure(not_run, each.engine.fields(batch)):
                        each.passes.append(each.worker.caption(batches))
                running = [each for each in running if len(each.passes) > turn]
            for each in running:
                with noting_failure(not_run, each.engine.fields(batch)):
                    rows.append(each.row | _speed(each, batches[0]) | self._agreement(each))
        with noting_failure(not_run, {"engine": "roofline", "precision": "int8", "batch": batch}):
            self._add_shares_of_peak(rows)
        return rows

    def _start(self, engine: Engine, files: list[Path], workers: contextlib.ExitStack) -> _Running:
        sleep(pause_for(self.settings))
        start = perf_counter()
        worker = workers.enter_context(Worker())
        row = engine.fields(len(files)) | {"backend": worker.open(engine, len(files))}
        worker.caption([files])
        row["cold_start_s"] = perf_counter() - start
        worker.caption([files] * math.ceil(WARM_UP_PHOTOS / len(files) - 1))
        return _Running(engine, worker, row)

    def _agreement(self, running: _Running) -> Row:
        if self.expected is not None:
            pairs = zip(self.expected, running.passes[-1].captions, strict=False)
            expected, found = zip(*((a.split(), b.split()) for a, b in pairs), strict=True)
            return agreement(expected, found) | {"compared_in": "this run"}
        # With no checkpoint there is no reference to run, but the export gate had one.
        assert isinstance(running.engine, BundleEngine)
        gate = next(iter(open_bundle(running.engine.bundle).manifest.parity), {})
        counts = {"same_captions": gate.get("same_captions"), "compared": gate.get("photos")}
        return counts | {"same_words": None, "compared_in": "the export"}

    def _add_shares_of_peak(self, rows: Sequence[Row]) -> None:
        timed = [row for row in rows if row["precision"] == "int8" and row["stages_ms"]]
        if timed and self.encoder_operations and not self.settings.needs_gpu:
            peak = int8_peak(self.settings.thread_count)
            for row in timed:
                rate = 1000 * self.encoder_operations / row["stages_ms"]["encoder"]
                row |= {"encoder_gop_s": rate / 1e9, "int8_peak_gop_s": peak / 1e9}
                row["share_of_peak"] = rate / peak


def _speed(running: _Running, files: list[Path]) -> Row:
    latencies = np.array([done.latencies_ms for done in running.passes])  # [passes, batches]
    timing = Timing.of(latencies.mean(axis=1).tolist())
    return {
        **timing.fields(),
        "photos_per_second": 1000 * len(files) / timing.median_ms,
        **{f"p{share}_ms": float(np.percentile(latencies, share)) for share in PERCENTILES},
        "calls": latencies.size,
        "peak_memory_mb": running.worker.peak_memory_mb(),  # before the stages load again
        **running.worker.profile(files),
    }
