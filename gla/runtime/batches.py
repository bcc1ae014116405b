"""Photos to batches of pixels, decoded on other threads while the batch before is captioned."""

import contextlib
import functools
import io
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gla.photos.memory import Budget
from gla.photos.pixels import Photo, Pixels, UnreadablePhoto, load_pixels

_MOST_THREADS = 8
# Bytes of files that wait in memory for a thread. A larger file is decoded where it is.
_LARGEST_WAITING_FILE, _ALL_WAITING_FILES = 16 << 20, 128_000_000

Loaded = Pixels | str  # or why there are none


class Batch:
    def __init__(self, loaded: list[tuple[str, Loaded]]) -> None:
        self.names = [name for name, _ in loaded]
        self.photos = [photo for _, photo in loaded]
        self.readable = [photo for photo in self.photos if isinstance(photo, Pixels)]
        self.pixels = np.stack([photo.square for photo in self.readable]) if self.readable else None


class _Coming:
    def __init__(self, started: list[tuple[str, Future[Loaded] | Loaded]]) -> None:
        self._started = started

    def is_ready(self) -> bool:
        return all(photo.done() for _, photo in self._started if isinstance(photo, Future))

    @functools.cached_property
    def batch(self) -> Batch:
        return Batch([(n, p.result() if isinstance(p, Future) else p) for n, p in self._started])


def load_batches(
    photos: Iterable[Photo], image_size: int, batch_size: int, threads: int = 1
) -> Iterator[tuple[Batch, Batch | None]]:
    """Each batch, with the one after it if that is ready, which a GPU can upload while it works."""
    pool = ThreadPoolExecutor(min(threads, _MOST_THREADS), "gla-photos")
    waiting = Budget(_ALL_WAITING_FILES)

    def start(photo: Photo) -> Future[Loaded] | Loaded:
        if threads > 1 and (encoded := _own_copy(photo)):
            waiting.take(length := len(encoded))
            try:
                loading = pool.submit(_load, encoded, image_size)
            except RuntimeError:  # no thread can start once Python is exiting
                waiting.give_back(length)
            else:
                loading.add_done_callback(lambda _: waiting.give_back(length))
                return loading
        return _load(photo, image_size)

    started = ((_name_of(photo, i), start(photo)) for i, photo in enumerate(photos))
    groups = map(_Coming, iter(lambda: list(itertools.islice(started, batch_size)), []))
    try:
        current = next(groups, None)
        while current:
            following = next(groups, None)
            yield current.batch, following.batch if following and following.is_ready() else None
            current = following
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _own_copy(photo: Photo) -> bytes | None:
    """A caller may reuse a buffer, or delete a file, once it is asked for its next photo."""
    if isinstance(photo, str | os.PathLike):
        with contextlib.suppress(OSError, ValueError, MemoryError):  # loading in place names it
            status = os.stat(photo)
            if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_WAITING_FILE:
                return Path(photo).read_bytes()
    if isinstance(photo, io.BytesIO) and not photo.closed:
        photo = photo.getvalue()
    return photo if isinstance(photo, bytes) and len(photo) <= _LARGEST_WAITING_FILE else None


def _load(photo: Photo, size: int) -> Loaded:
    try:
        return load_pixels(photo, size)
    except UnreadablePhoto as cause:
        return str(cause)


def _name_of(photo: Photo, index: int) -> str:
    return os.fsdecode(photo) if isinstance(photo, str | os.PathLike) else f"photo {index}"
