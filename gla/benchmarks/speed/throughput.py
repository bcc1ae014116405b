"""Photo files to captions. Every engine is handed one batch at a time, and waited for."""

import contextlib
import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic, perf_counter
from timeit import timeit

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine, FilesToCaptions, Pipeline
from gla.benchmarks.speed.ratios import OURS, agreement
from gla.benchmarks.speed.timing import timing_of
from gla.benchmarks.workers import in_own_process
from gla.photos.pixels import load_pixels

log = logging.getLogger("gla")
WARM_UP_PHOTOS = 4
PERCENTILES = (50, 90, 99)


def whole_batches(sample: int, batch: int) -> int:
    """The photos that a pass takes. Baselines are built for one size, so every batch is full."""
    return math.ceil(sample / batch) * batch


@dataclass(kw_only=True)
class Throughput:
    photos: Sequence[Path]
    sample: int
    repeats: int
    large_photos: Sequence[Path] = ()
    # With a checkpoint: the reference's caption of each photo, and its encoder's work on one.
    expected: Sequence[str] = ()
    encoder_operations: int = 0
    int8_peak: float = 0  # operations a second, on a CPU

    def trial(self, engine: Engine, batch: int) -> Iterator[Row]:
        for turn, fields in enumerate(in_own_process(self._turns, engine, batch, monotonic()), 1):
            log.info("batch %d: %s %s has had turn %d", batch, engine.name, engine.precision, turn)
            yield fields

    def _turns(self, engine: Engine, batch: int, started: float) -> Iterator[Row]:
        photos = _repeated(self.photos, whole_batches(self.sample, batch))
        batches = [photos[start : start + batch] for start in range(0, len(photos), batch)]
        (opened := engine.open(batch)).caption(batches[0])
        cold_start = monotonic() - started
        for _ in range(math.ceil(WARM_UP_PHOTOS / batch - 1)):
            opened.caption(batches[0])
        yield {"backend": opened.backend, "cold_start_s": cold_start}

        latencies = np.empty((self.repeats, len(batches)))
        for one_pass in latencies:
            captions: list[str] = []
            for index, files in enumerate(batches):
                start = perf_counter()
                captions += opened.caption(files)
                one_pass[index] = 1000 * (perf_counter() - start)
            yield {}

        row = timing_of(latencies.mean(axis=1).tolist())
        row |= {f"p{n}_ms": float(np.percentile(latencies, n)) for n in PERCENTILES}
        row["peak_memory_mb"] = _peak_memory_mb()  # before other work adds to it
        if self.expected:
            row |= agreement(self.expected, captions)
        if self.large_photos and engine.name.startswith(OURS):
            row |= self._folder_rates(opened)
        if isinstance(opened, Pipeline):
            row |= opened.profile(batches[0])
            if engine.precision == "int8" and self.int8_peak:
                rate, peak = self.encoder_operations / row["stages_ms"]["encoder"], self.int8_peak
                row |= {"int8_peak_gop_s": peak / 1e9, "share_of_peak": 1000 * rate / peak}
        yield row

    def _folder_rates(self, opened: FilesToCaptions) -> Row:
        """A whole sample in one call, so that gla can load one photo while it encodes another."""
        folders = self.photos, self.large_photos
        calls = [partial(opened.caption, _repeated(photos, self.sample)) for photos in folders]
        seconds = [[timeit(call, number=1) for call in calls] for _ in range(self.repeats)]
        usual, large = (self.sample / np.median(seconds, axis=0)).tolist()
        sizes = [load_pixels(photo, 1) for photo in self.large_photos]
        return {
            "folder_photos_per_second": usual,
            "large_photos_per_second": large,
            "large_share": large / usual,
            "large_megapixels": sum(size.width * size.height for size in sizes) / len(sizes) / 1e6,
        }


def _repeated(photos: Sequence[Path], count: int) -> list[Path]:
    return list(itertools.islice(itertools.cycle(photos), count))


def _peak_memory_mb() -> float | None:
    """Not getrusage's figure, which starts from the parent's."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return None
