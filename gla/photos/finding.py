"""Finding photos: in folders, and among the samples that scikit-image ships."""

import heapq
import importlib.util
import logging
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from gla.photos.formats import SIGNATURE_BYTES, format_of

log = logging.getLogger("gla")
PHOTO_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|webp|tiff?|bmp|gif|avif|hei[cf]|hif)", re.I)
# Camera raw files start like a TIFF, but what a TIFF reader finds in them is a thumbnail at best.
_RAW_SUFFIX = re.compile(
    r"\.(3fr|arw|cr2|dcr|dng|erf|fff|gpr|iiq|k25|kdc|mef|mos|nef|nrw|pef|raw|sr[2fw])", re.I
)
NAMES_AT_ONCE = 100_000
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


@dataclass
class Skipped:
    """What folder walks have passed over so far. False while that is nothing."""

    hidden: int = 0  # a hidden folder counts once
    not_photos: int = 0
    repeated_folders: int = 0  # link loops, and second ways into one folder

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __str__(self) -> str:
        kinds = ("hidden", "non-image", "linked in a loop or twice")
        return ", ".join(f"{n:,} {kind}" for n, kind in zip(astuple(self), kinds, strict=True) if n)


def find_photos(paths: Iterable[Path], skipped: Skipped | None = None) -> Iterator[Path]:
    """Each path that is not a folder, as it is; and each folder's photos, at any depth, by name.

    What a walk passes over is added to `skipped` as it goes or, without one, logged at its end.
    """
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        counts = Skipped() if skipped is None else skipped
        yield from _walk(path, counts)
        if skipped is None and counts:
            log.info("%s: skipped %s", path, counts)


def _walk(top: Path, skipped: Skipped) -> Iterator[Path]:
    trees = {top.resolve()}  # the top, and the target of each link that was followed
    open_folders = [(top, top.resolve(), _sorted_names(top))]
    while open_folders:
        folder, real_folder, names = open_folders[-1]
        try:
            name = next(names, None)
        except OSError:
            name = None
            yield folder  # fails by name, like any unreadable photo
        if name is None:
            open_folders.pop()
        elif name.startswith("."):
            skipped.hidden += 1
        elif os.path.isdir(entry := folder / name):
            is_link = entry.is_symlink()
            real = entry.resolve() if is_link else real_folder / name
            leads_up = is_link and any(above.is_relative_to(real) for _, above, _ in open_folders)
            if real in trees or leads_up or (is_link and _is_reached_from(trees, real)):
                skipped.repeated_folders += 1
                continue
            if is_link:
                trees.add(real)
            open_folders.append((entry, real, _sorted_names(entry)))
        elif _is_photo(entry):
            yield entry
        else:
            skipped.not_photos += 1


def _sorted_names(folder: Path) -> Iterator[str]:
    """A huge folder is listed again for each NAMES_AT_ONCE, which bounds the memory."""
    last = ""
    while True:
        with os.scandir(folder) as entries:
            names = heapq.nsmallest(NAMES_AT_ONCE, (e.name for e in entries if e.name > last))
        yield from names
        if len(names) < NAMES_AT_ONCE:
            return
        last = names[-1]
        names.clear()


def _is_reached_from(trees: set[Path], folder: Path) -> bool:
    while folder not in trees:
        if folder.name.startswith(".") or folder == folder.parent:
            return False
        folder = folder.parent
    return True


def _is_photo(path: Path) -> bool:
    """By name, so that a damaged photo fails and is not passed over; or else by content."""
    named_as_photo = bool(PHOTO_SUFFIX.fullmatch(path.suffix))
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return False  # opening a pipe would wait for ever
        if named_as_photo or _RAW_SUFFIX.fullmatch(path.suffix):
            return named_as_photo
        with path.open("rb", buffering=0) as file:
            return format_of(file.read(SIGNATURE_BYTES)) is not None
    except OSError as error:
        # A folder that may be listed but not entered hides what its entries are.
        return named_as_photo or (isinstance(error, PermissionError) and not os.path.lexists(path))


def sample_photos() -> list[Path]:
    spec = importlib.util.find_spec("skimage")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name="scikit-image")
    return [Path(spec.origin).with_name("data") / name for name in SAMPLES]
