"""Photo files to captions. Every engine is handed one batch at a time, and waited for."""

import contextlib
import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from time import perf_counter, sleep

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine
from gla.benchmarks.speed.engines.on_gla import BundleEngine
from gla.benchmarks.speed.failures import noting_failure
from gla.benchmarks.speed.ratios import agreement
from gla.benchmarks.speed.roofline import int8_peak
from gla.benchmarks.speed.timing import pause_for, time_in_turns, timing_of
from gla.benchmarks.speed.workers import Host, Pass, Worker
from gla.photos.pixels import load_pixels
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


@dataclass(kw_only=True)
class ThroughputBenchmark:
    settings: Settings
    photos: Sequence[Path]
    sample: int
    repeats: int
    large_photos: Sequence[Path] = ()
    # With a checkpoint: the reference's caption of each photo, and its encoder's work on one.
    expected: Sequence[str] = ()
    encoder_operations: int | None = None

    def measure(self, engines: Sequence[Engine], batch: int, not_run: list[Row]) -> list[Row]:
        photos = _repeated(self.photos, whole_batches(self.sample, batch))
        batches = [photos[start : start + batch] for start in range(0, len(photos), batch)]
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
                        each.passes.append(each.worker.call(Host.caption, batches))
                running = [each for each in running if len(each.passes) > turn]
            for each in running:
                with noting_failure(not_run, each.engine.fields(batch)):
                    row = each.row | _speed(each, batch) | self._agreement(each)
                    row |= self._folder_rates(each)
                    rows.append(row | each.worker.call(Host.profile, batches[0]))
        with noting_failure(not_run, {"engine": "roofline", "precision": "int8", "batch": batch}):
            self._add_shares_of_peak(rows)
        return rows

    def _start(self, engine: Engine, files: list[Path], workers: contextlib.ExitStack) -> _Running:
        sleep(pause_for(self.settings))
        start = perf_counter()
        worker = workers.enter_context(Worker())
        row = engine.fields(len(files)) | {"backend": worker.call(Host.open, engine, len(files))}
        worker.call(Host.caption, [files])
        row["cold_start_s"] = perf_counter() - start
        worker.call(Host.caption, [files] * math.ceil(WARM_UP_PHOTOS / len(files) - 1))
        return _Running(engine, worker, row)

    def _agreement(self, running: _Running) -> Row:
        pairs = zip(self.expected, running.passes[-1].captions, strict=False)
        words = [(expected.split(), found.split()) for expected, found in pairs]
        return agreement(*zip(*words, strict=True)) if words else {}

    def _folder_rates(self, running: _Running) -> Row:
        """A whole sample in one call, so that gla can load one photo while it encodes another."""
        if not self.large_photos or not isinstance(running.engine, BundleEngine):
            return {}
        samples = [_repeated(photos, self.sample) for photos in (self.photos, self.large_photos)]
        calls = [partial(running.worker.call, Host.caption, [sample]) for sample in samples]
        timings = time_in_turns(calls, self.repeats, pause_for(self.settings))
        usual, large = (1000 * self.sample / timing["median_ms"] for timing in timings)
        sizes = [load_pixels(photo, 1) for photo in self.large_photos]
        return {
            "folder_photos_per_second": usual,
            "large_photos_per_second": large,
            "large_share": large / usual,
            "large_megapixels": fmean(photo.width * photo.height for photo in sizes) / 1e6,
        }

    def _add_shares_of_peak(self, rows: Sequence[Row]) -> None:
        timed = [row for row in rows if row["precision"] == "int8" and row["stages_ms"]]
        if timed and self.encoder_operations and not self.settings.needs_gpu:
            peak = int8_peak(self.settings.thread_count)
            for row in timed:
                rate = 1000 * self.encoder_operations / row["stages_ms"]["encoder"]
                row |= {"int8_peak_gop_s": peak / 1e9, "share_of_peak": rate / peak}


def _repeated(photos: Sequence[Path], count: int) -> list[Path]:
    return list(itertools.islice(itertools.cycle(photos), count))


def _speed(running: _Running, batch: int) -> Row:
    latencies = np.array([done.latencies_ms for done in running.passes])  # [passes, batches]
    timing = timing_of(latencies.mean(axis=1).tolist())
    return {
        **timing,
        "photos_per_second": 1000 * batch / timing["median_ms"],
        **{f"p{share}_ms": float(np.percentile(latencies, share)) for share in PERCENTILES},
        "peak_memory_mb": running.worker.peak_memory_mb(),  # before other work adds to it
    }
