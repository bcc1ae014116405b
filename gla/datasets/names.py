"""Photos' names as tables give them, and the files that they mean."""

import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import TypeAlias

from gla.photos.finding import PHOTO_SUFFIX

ImageId: TypeAlias = int | str
# Flickr's token files number each photo's captions after its name: photo.jpg#0.
_PHOTO_ENDING = re.compile(rf"{PHOTO_SUFFIX.pattern}(#\d+)?\s*$", re.I)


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


def _names_in(folder: Path) -> Names:
    can_list = os.path.isdir(folder) and os.access(folder, os.R_OK)
    return Names(sorted(os.listdir(folder)) if can_list else [])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
