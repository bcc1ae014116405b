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


def own_photos(size: int) -> list[Photo]:
    """Four that look nothing alike. On a flat picture, even a mirrored input would not show."""
    by_name = {file.stem: file for file in sample_photos()}
    names = "chelsea", "coffee", "astronaut", "camera"
    return [Photo(f"the sample {n}", load_pixels(by_name[n], size).square) for n in names]


def read_photos(
    files: Iterable[Path], size: int, unreadable: list[dict[str, str]]
) -> Iterator[Photo]:
    """The readable ones, and then crops and mirror images of them if they are too few."""
    first: list[Photo] = []
    for file in files:
        try:
            photo = Photo(str(file), load_pixels(file, size).square, file)
        except UnreadablePhoto as cause:
            unreadable.append({"photo": str(file), "reason": str(cause)})
            continue
        first = [*first, photo][:FEWEST_PHOTOS]
        yield photo
    if not first:
        cause_of_first = "{photo}: {reason}".format_map(unreadable[0])
        raise PhotoError(f"none of the photos can be read ({cause_of_first}); check --photos")

    random, seen = np.random.default_rng(0), {photo.pixels.tobytes() for photo in first}
    for photo in itertools.islice(itertools.cycle(first), FEWEST_PHOTOS - len(first)):
        top, bottom, left, right = random.integers(size // 4 + 1, size=4)
        crop = photo.pixels[top : size - bottom, left : size - right][:, :: random.choice([1, -1])]
        pixels = load_pixels(np.ascontiguousarray(crop), size).square
        if pixels.tobytes() not in seen:  # a flat picture would count many times
            seen.add(pixels.tobytes())
            yield Photo(f"a crop of {photo.name}", pixels)


def stacked(photos: Iterable[Photo]) -> NDArray[np.uint8]:
    return np.stack([photo.pixels for photo in photos])
