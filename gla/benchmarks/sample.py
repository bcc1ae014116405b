"""A repeatable sample of a folder's photos."""

import hashlib
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from gla.errors import GlaError, PhotoError
from gla.photos.finding import find_photos
from gla.photos.pixels import UnreadablePhoto, load_pixels

log = logging.getLogger("gla")


def shuffled_photos(folder: Path) -> list[Path]:
    """In an order set by their names alone, so a larger sample holds each smaller one."""
    if not folder.exists():
        raise GlaError(f"{folder}: no such folder")
    if not (photos := list(find_photos([folder]))):
        raise GlaError(f"{folder} holds no photo")
    return sorted(photos, key=lambda photo: hashlib.sha256(os.fsencode(photo.name)).digest())


def first_readable(photos: Iterable[Path], count: int, image_size: int) -> list[Path]:
    readable: list[Path] = []
    for photo in photos:
        try:
            load_pixels(photo, image_size)
        except UnreadablePhoto as cause:
            log.warning("left out: %s: %s", photo, cause)
            continue
        readable.append(photo)
        if len(readable) == count:
            break
    if not readable:
        raise PhotoError("none of the photos can be read")
    return readable
