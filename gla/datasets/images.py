"""An image with its captions, and where its photo is."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gla.datasets.names import ImageId, PhotoFinder
from gla.errors import GlaError


@dataclass(frozen=True)
class CaptionedImage:
    id: ImageId
    file_name: str | None
    captions: list[list[str]]  # each as words
    texts: list[str] = field(default_factory=list)  # each as written, but for markup
    subfolder: str = ""
    split: str | None = None


def photo_files(images: Sequence[CaptionedImage], captions: Path, folder: Path) -> list[Path]:
    """Each image's photo, or where it should have been.

    A Karpathy file's subfolders are followed where they exist, so one flat folder works too.
    """
    subfolders = {name for name in {i.subfolder for i in images} if os.path.isdir(folder / name)}
    finder, files = PhotoFinder(), []
    for image in images:
        if not isinstance(name := image.file_name, str) or "\0" in name:
            raise GlaError(f"{captions}: image {image.id!r} has no valid file_name")
        start = folder / (image.subfolder if image.subfolder in subfolders else "")
        file, *others = finder.find(start, name) or [start / name]
        if others:
            raise GlaError(
                f"{captions}: {name!r} could be {file.name} or {others[0].name}; give the exact "
                "name of the one that is meant"
            )
        files.append(file)
    return files
