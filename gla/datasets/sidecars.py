"""Captions that stand one to a line: plain text and sidecars."""

import logging
import os
from pathlib import Path

from gla.core.files import read_lines
from gla.datasets.images import CaptionedImage
from gla.errors import GlaError
from gla.photos.finding import Skipped, find_photos

log = logging.getLogger("gla")
_SIDECAR_SUFFIXES = (".txt", ".TXT")


def plain_text_images(text: str) -> list[CaptionedImage]:
    images = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        images.append(CaptionedImage(f"line {number}", None, []))
        images[-1].add(line)
    return images


def sidecar_images(folder: Path) -> list[CaptionedImage]:
    """Each photo's photo.jpg.txt or photo.txt; in a folder without photos, every .txt file."""
    photos = list(find_photos([folder], Skipped()))
    photo_of = _sidecars_beside(photos) if photos else _sidecars_alone(folder)
    if not photo_of:
        tables = sorted(folder.glob("metadata.*"))
        advice = f"; for the captions in {tables[0].name}, name that file" if tables else ""
        raise GlaError(
            f"{folder}: no photo in it has a sidecar, as photo.txt for photo.jpg{advice}"
        )
    images = []
    for sidecar, photo in photo_of.items():
        name = photo.relative_to(folder).as_posix()
        images.append(CaptionedImage(name, name, []))
        for _, line in read_lines(sidecar, GlaError):
            images[-1].add(line)
    captioned = {folder / str(image.id) for image in images if image.captions}
    if captioned and (bare := [photo for photo in photos if photo not in captioned]):
        more = f" and {len(bare) - 1:,} more" if bare[1:] else ""
        log.warning("left out photos that have no caption: %s%s", bare[0], more)
    return images


def _sidecars_beside(photos: list[Path]) -> dict[Path, Path]:
    photo_of: dict[Path, Path] = {}
    for photo in photos:
        names = [stem + suffix for stem in (photo.name, photo.stem) for suffix in _SIDECAR_SUFFIXES]
        sidecar = next(filter(os.path.isfile, map(photo.with_name, names)), None)
        if sidecar and (other := photo_of.setdefault(sidecar, photo)) != photo:
            raise GlaError(
                f"{sidecar} could describe {other.name} or {photo.name}; rename it to "
                f"{other.name}.txt or {photo.name}.txt"
            )
    return photo_of


def _sidecars_alone(folder: Path) -> dict[Path, Path]:
    return {
        file: file.with_suffix("")
        for file in sorted(folder.rglob("*"))
        if file.suffix in _SIDECAR_SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    }
