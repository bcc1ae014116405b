"""The host's pipeline, which keeps a device busy.

The caller's thread reads photos and takes the results. A pool decodes up to two batches ahead, and
one more thread runs the model. With `threads` at 1, the caller's thread does it all.
"""

import contextlib
import io
import itertools
import os
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gla.photos.memory import Budget
from gla.photos.pixels import Photo, Pixels, UnreadablePhoto, load_pixels

# Bytes of files that wait in memory for a thread. A larger file is decoded where it is.
_LARGEST_WAITING_FILE, _ALL_WAITING_FILES = 16 << 20, 128_000_000

Loaded = Pixels | str  # or why there are none
Result = TypeVar("Result")


class Batch:
    """Photos that are being decoded. Reading them waits."""

    def __init__(self) -> None:
        self.names: list[str] = []  # a path as it was given, or "photo N"
        self.files: list[tuple[str, int] | None] = []  # such a path, and its time in nanoseconds
        self.loading: list[Future[Loaded]] = []
        self._pixels: list[NDArray[np.uint8]] | None = None

    def is_ready(self) -> bool:
        return all(photo.done() for photo in reversed(self.loading))

    @property
    def photos(self) -> list[Loaded]:
        return [photo.result() for photo in self.loading]

    @property
    def readable(self) -> list[Pixels]:
        return [photo for photo in self.photos if isinstance(photo, Pixels)]

    @property
    def pixels(self) -> list[NDArray[np.uint8]]:
        """The readable photos. It is one list each time, by which a GPU knows an early upload."""
        if self._pixels is None:
            self._pixels = [photo.square for photo in self.readable]
        return self._pixels


Batches = Generator[tuple[Batch, Batch | None], None, None]


def load_batches(
    photos: Iterable[Photo], image_size: int, batch_size: int, threads: int = 1
) -> Batches:
    """Each batch with the one after it, as soon as both have begun to be decoded."""
    pool, waiting = ThreadPoolExecutor(threads, "gla-photos"), Budget(_ALL_WAITING_FILES)
    numbered = enumerate(photos)

    def start(photo: Photo, file: os.stat_result | None) -> Future[Loaded]:
        if threads == 1 or not (encoded := _own_copy(photo, file)):
            return _start(None, _load, photo, image_size)
        waiting.take(length := len(encoded))
        loading = _start(pool, _load, encoded, image_size)
        loading.add_done_callback(lambda _: waiting.give_back(length))
        return loading

    def start_batch() -> Batch | None:
        batch = Batch()
        for index, photo in itertools.islice(numbered, batch_size):
            path = os.fsdecode(photo) if isinstance(photo, str | os.PathLike) else None
            file = _regular_file(path) if path else None
            batch.names.append(f"photo {index}" if path is None else path)
            batch.files.append((path, file.st_mtime_ns) if path and file else None)
            batch.loading.append(start(photo, file))
        return batch if batch.names else None

    try:
        current = start_batch()
        while current:
            following = start_batch()
            yield current, following
            current = following
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown(wait=False)


def run_on_batches(
    work: Callable[[Batch, Batch | None], Result], batches: Batches, threads: int
) -> Generator[tuple[Batch, Result], None, None]:
    """Each batch's result, in order. The next batch's work goes on while the caller uses it."""
    device = ThreadPoolExecutor(1, "gla-device")
    started: deque[tuple[Batch, Future[Result]]] = deque()
    try:
        for batch, following in batches:
            can_overlap = threads > 1 and (started or following)
            started.append((batch, _start(device if can_overlap else None, work, batch, following)))
            while started and (len(started) > 1 or not following or started[0][1].done()):
                first, result = started.popleft()
                yield first, result.result()
    finally:
        device.shutdown(wait=False, cancel_futures=True)
        batches.close()


def _start(pool: Executor | None, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """With no pool, the work is done at once."""
    if pool:
        with contextlib.suppress(RuntimeError):  # no thread can start once Python is exiting
            return pool.submit(work, *arguments)
    done: Future[Result] = Future()
    done.set_result(work(*arguments))
    return done


def _regular_file(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # loading it names the cause
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _own_copy(photo: Photo, file: os.stat_result | None) -> bytes | None:
    """A caller may reuse a buffer, or delete a file, once it is asked for its next photo."""
    if isinstance(photo, str | os.PathLike) and file and file.st_size <= _LARGEST_WAITING_FILE:
        # If this fails, or the file has changed, it is loaded in place, which names any cause.
        with contextlib.suppress(OSError, MemoryError), io.FileIO(photo) as opened:
            if len(contents := opened.read(file.st_size + 1)) == file.st_size:
                return contents
    if isinstance(photo, io.BytesIO) and not photo.closed:
        photo = photo.getvalue()
    return photo if isinstance(photo, bytes) and len(photo) <= _LARGEST_WAITING_FILE else None


def _load(photo: Photo, size: int) -> Loaded:
    try:
        return load_pixels(photo, size)
    except UnreadablePhoto as cause:
        return str(cause)
