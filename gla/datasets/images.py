"""An image with its captions, and where its photo is."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from gla.core.words import split_words
from gla.errors import GlaError
from gla.photos.finding import PHOTO_SUFFIX

ImageId: TypeAlias = int | str
CAPTION_NUMBER = re.compile(r"#\d+$")  # after each photo's name in Flickr's token files
_PHOTO_ENDING = re.compile(rf"{PHOTO_SUFFIX.pattern}(#\d+)?\s*$", re.I)


@dataclass(frozen=True)
class CaptionedImage:
    id: ImageId
    file_name: str | None
    captions: list[list[str]]  # each as words
    texts: list[str] = field(default_factory=list)  # each as written
    subfolder: str = ""

    def add(self, text: object) -> None:
        if not isinstance(text, str):
            raise TypeError(f"the caption is {text!r:.40}, not text")
        if words := split_words(text):
            self.captions.append(words)
            self.texts.append(text)


def is_photo_name(value: object) -> bool:
    return isinstance(value, str) and bool(_PHOTO_ENDING.search(value))


def photo_files(images: Sequence[CaptionedImage], captions: Path, folder: Path) -> list[Path]:
    """Each image's photo. A name that lacks its ending finds the one photo that has that stem.

    A Karpathy file's subfolders are followed where they exist, so one flat folder works too.
    """
    subfolders = {name for name in {i.subfolder for i in images} if (folder / name).is_dir()}
    photos_by_stem = functools.cache(_photos_by_stem)
    files = []
    for image in images:
        if not isinstance(image.file_name, str) or "\0" in image.file_name:
            raise GlaError(f"{captions}: image {image.id!r} has no valid file_name")
        file = folder / (image.subfolder if image.subfolder in subfolders else "") / image.file_name
        if not is_photo_name(file.name) and not os.path.isfile(file):
            name, *others = photos_by_stem(file.parent).get(file.name, [file.name])
            if others:
                raise GlaError(
                    f"{captions}: {image.file_name!r} could be {name} or {others[0]}; add the "
                    "ending of the one that is meant"
                )
            file = file.parent / name
        files.append(file)
    return files


def _photos_by_stem(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in sorted(filter(is_photo_name, os.listdir(folder) if os.path.isdir(folder) else [])):
        names[os.path.splitext(name)[0]].append(name)
    return names
