"""The photos that the gate runs: the user's, more that are cut from those, and gla's own."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gla.errors import PhotoError
from gla.photos.finding import sample_photos
from gla.photos.pixels import UnreadablePhoto, load_pixels

FEWEST_PHOTOS = 12  # with fewer, no number of changed captions would break that limit


class Photo(NamedTuple):
    name: str
    pixels: NDArray[np.uint8]  # [S, S, 3]
    file: Path | None = None  # None if it was not given, but made

    @property
    def is_flat(self) -> bool:
        """Nine tenths of it are one colour or a steady gradient, as in a blank or a chart."""
        bends = np.abs(np.diff(self.pixels.astype(np.int16), 2, axis=0)).max(-1)
        return bool((bends <= 1).mean() >= 0.9)

    def shows_cost(self, precision: str) -> bool:
        """On a flat picture even a sound int8 ViT can be far off, which says nothing of photos."""
        return precision != "int8" or not self.is_flat


def own_photos(size: int) -> list[Photo]:
    """Four that look nothing alike. On a flat picture, even a mirrored input would not show."""
    by_name = {file.stem: file for file in sample_photos()}
    names = "chelsea", "coffee", "astronaut", "camera"
    return [Photo(f"the sample {n}", load_pixels(by_name[n], size).square) for n in names]


def read_photos(
    files: Iterable[Path], size: int, unreadable: list[dict[str, str]]
) -> Iterator[Photo]:
    """The readable ones, and then crops and mirror images of them if too few have any detail."""
    detailed, is_empty = list[Photo](), True
    for file in files:
        try:
            photo = Photo(str(file), load_pixels(file, size).square, file)
        except UnreadablePhoto as cause:
            unreadable.append({"photo": str(file), "reason": str(cause)})
            continue
        is_empty = False
        if len(detailed) < FEWEST_PHOTOS and not photo.is_flat:
            detailed.append(photo)
        yield photo
    if is_empty:
        cause_of_first = "{photo}: {reason}".format_map(unreadable[0])
        raise PhotoError(f"none of the photos can be read ({cause_of_first}); check --photos")

    random = np.random.default_rng(0)
    for photo in itertools.islice(itertools.cycle(detailed), FEWEST_PHOTOS - len(detailed)):
        top, bottom, left, right = random.integers(size // 4 + 1, size=4)
        crop = photo.pixels[top : size - bottom, left : size - right][:, :: random.choice([1, -1])]
        yield Photo(f"a crop of {photo.name}", load_pixels(np.ascontiguousarray(crop), size).square)


def stacked(photos: Iterable[Photo]) -> NDArray[np.uint8]:
    return np.stack([photo.pixels for photo in photos])
