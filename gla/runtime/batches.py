"""Photos to batches of pixels."""

import itertools
import os
from collections.abc import Iterable, Iterator

import numpy as np

from gla.photos import Photo, Pixels, UnreadablePhoto, load_pixels


class Batch:
    def __init__(self, loaded: list[tuple[str, Pixels | str]]) -> None:
        self.names = [name for name, _ in loaded]
        self.photos = [photo for _, photo in loaded]  # pixels, or why there are none
        self.readable = [photo for photo in self.photos if isinstance(photo, Pixels)]
        self.pixels = np.stack([photo.square for photo in self.readable]) if self.readable else None


def load_batches(
    photos: Iterable[Photo], image_size: int, batch_size: int
) -> Iterator[tuple[Batch, Batch | None]]:
    """Each batch with the one after it, which a GPU can upload while it works."""
    loaded = ((_name_of(photo, i), _load(photo, image_size)) for i, photo in enumerate(photos))
    groups = iter(lambda: list(itertools.islice(loaded, batch_size)), [])
    batches = map(Batch, groups)
    batch = next(batches, None)
    while batch:
        upcoming = next(batches, None)
        yield batch, upcoming
        batch = upcoming


def _load(photo: Photo, size: int) -> Pixels | str:
    try:
        return load_pixels(photo, size)
    except UnreadablePhoto as cause:
        return str(cause)


def _name_of(photo: Photo, index: int) -> str:
    return os.fsdecode(photo) if isinstance(photo, str | os.PathLike) else f"photo {index}"
