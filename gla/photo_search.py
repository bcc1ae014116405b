"""Finding photos: in folders, and among the samples that scikit-image ships."""

import importlib.util
import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

log = logging.getLogger("gla")
# HEIC is listed so that it fails by name and is not passed over.
PHOTO_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|webp|tiff?|bmp|gif|avif|hei[cf])", re.I)
SAMPLES = (
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "horse.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "motorcycle_right.png",
    "rocket.jpg",
    "text.png",
)


def find_photos(paths: Iterable[Path]) -> Iterator[Path]:
    """Each path that is not a folder, as it is; and each folder's photos, at any depth, by name."""
    for path in paths:
        if os.path.isdir(path):
            yield from _walk(path, frozenset())
        else:
            yield path


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        yield folder  # fails by name, like any unreadable photo
        return
    skipped = 0
    for entry in entries:
        if entry.name.startswith("."):
            skipped += 1
        elif os.path.isdir(entry):
            yield from _walk(entry, ancestors | {real})
        elif PHOTO_SUFFIX.fullmatch(entry.suffix):
            yield entry
        else:
            skipped += 1
    if skipped:
        log.info("%s: skipped %d hidden or not named like a photo", folder, skipped)


def sample_photos() -> list[Path]:
    spec = importlib.util.find_spec("skimage")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name="scikit-image")
    return [Path(spec.origin).with_name("data") / name for name in SAMPLES]
