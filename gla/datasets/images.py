"""Images as caption files list them, and the photos that their names mean."""

import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TypeAlias

from gla.errors import GlaError
from gla.photos.finding import PHOTO_SUFFIX

ImageId: TypeAlias = int | str
# Flickr's token files number each photo's captions after its name: photo.jpg#0.
_PHOTO_ENDING = re.compile(rf"{PHOTO_SUFFIX.pattern}(#\d+)?\s*$", re.I)


@dataclass(frozen=True)
class CaptionedImage:
    id: ImageId
    file_name: str | None
    captions: list[list[str]]  # each as words
    texts: list[str] = field(default_factory=list)  # each as written, but for markup
    subfolder: str = ""
    split: str | None = None


def is_photo_name(text: str) -> bool:
    return bool(_PHOTO_ENDING.search(text))


def photo_name(cell: object) -> str:
    """The cell as a path with forward slashes, or "" if it names no photo."""
    if isinstance(cell, dict):  # how Hugging Face's datasets write an image
        cell = cell.get("path")
    name, numbered = re.subn(r"#\d+$", "", str(cell).strip())
    # Flickr8k lists 2258277193_586949ec62.jpg.1#0, which is not among its photos.
    if not name or isinstance(cell, list | None) or (numbered and not is_photo_name(name)):
        return ""
    return posixpath.normpath(name.replace("\\", "/"))


def coco_id(path: str) -> int | None:
    """The digits that end the file's name, unless it is a hash, as 03fa9c1b52 and x7k2m19 are."""
    word = re.split("[^a-z0-9]", PurePath(path).stem.lower())[-1][-255:]
    digits = word[len(word.rstrip("0123456789")) :]
    letters_after_digits = len(re.findall("[0-9][a-z]", word))
    is_hash = letters_after_digits >= (1 if re.fullmatch("[0-9a-f]+", word) else 2)
    return int(digits) if digits and not is_hash else None


class Names:
    """Files by name or stem, in any case and Unicode form as on a Mac, and by COCO id."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files: dict[ImageId | None, list[str]] = defaultdict(list)
        for file in files:
            for key in {_folded(file), _folded(PurePath(file).stem), coco_id(file)}:
                self._files[key].append(file)

    def meant_by(self, name: ImageId) -> list[str]:
        return self._files.get(name if isinstance(name, int) else _folded(name), [])


class PhotoFinder:
    """Lists a folder only if a name is not found in it as given, and then only once."""

    def __init__(self) -> None:
        self._names_in = functools.cache(_names_in)

    def find(self, folder: Path, name: str) -> list[Path]:
        """The photos that `name`, a path from `folder`, could mean."""
        if os.path.isfile(folder / name):
            return [folder / name]
        for part in PurePath(name).parent.parts:
            alike = (
                n for n in self._names_in(folder).meant_by(part) if _folded(n) == _folded(part)
            )
            folder /= part if os.path.isdir(folder / part) else next(alike, part)
        found = self._names_in(folder).meant_by(PurePath(name).name)
        return [folder / file for file in found if is_photo_name(file)]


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


def _names_in(folder: Path) -> Names:
    can_list = os.path.isdir(folder) and os.access(folder, os.R_OK)
    return Names(sorted(os.listdir(folder)) if can_list else [])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
