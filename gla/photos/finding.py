"""Finding photos in folders, their sidecars, and the samples that scikit-image ships."""

import importlib.util
import logging
import os
import re
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from gla.core.photo_formats import FORMATS, RAW, SIGNATURE_BYTES, format_of
from gla.core.scratch import as_blob, from_blob, scratch_database

log = logging.getLogger("gla")
HIDDEN, SYSTEM, EXCLUDED, NOT_AN_IMAGE = "hidden", "system", "excluded", "non-image"
REPEATED = "linked in a loop or twice"
PHOTO_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|webp|tiff?|bmp|gif|avif|hei[cf]|hif)", re.I)
_UNSUPPORTED_SUFFIXES = {
    RAW: "3fr|arw|cr[23w]|dcr|dng|erf|fff|gpr|iiq|k25|kdc|mef|mos|mrw|nef|nrw|orf|pef|ra[fw]|rw[2l]"
    "|sr[2fw]|x3f",
    "JPEG XL": "jxl",
    "JPEG 2000": "jp[2fx]|j2[ck]",
    "JPEG XR": "jxr|wdp",
    "Photoshop": "ps[bd]",
    "GIMP": "xcf",
    "OpenEXR": "exr",
    "Radiance HDR": "hdr",
    "Netpbm": "p[abgnp]m",
    "TGA": "tga",
    "QOI": "qoi",
    "ICO": "ico",
    "SVG": "svgz?",
}
# Where NAS boxes and operating systems keep thumbnails and deleted photos; photo managers' own
# libraries and previews; and backups, and cameras' thumbnails of videos.
_SYSTEM_NAME = re.compile(
    r"@eaDir|#recycle|#snapshot|@Recycle|@Recently-Snapshot|@__thumb|\$RECYCLE\.BIN|RECYCLER"
    r"|System Volume Information|__MACOSX|lost\+found"
    r"|.*\.(lrdata|lrcat-data|lrlibrary|photoslibrary|(migrated)?(photo|ap)library|cocatalog"
    r"|imovielibrary|fcpbundle)|iPhoto Library|iPod Photo Cache|CaptureOne|THMBNL"
    r"|.*\.[a-z0-9]{2,4}(_original|_exiftool_tmp|~|\.bak|\.orig)|.*\.thm",
    re.I | re.S,
)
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


class Skipped(Counter[str]):
    """How many entries folder walks have passed over, by reason. A folder counts once."""

    def __str__(self) -> str:
        usual = (HIDDEN, SYSTEM, EXCLUDED, NOT_AN_IMAGE, REPEATED)
        formats = [name for name in _UNSUPPORTED_SUFFIXES if self[name]]
        counts = ", ".join(f"{self[why]:,} {why}" for why in (*usual, *formats) if self[why])
        return counts + f" (gla does not read {' or '.join(formats)} files)" * bool(formats)


def find_photos(
    paths: Iterable[Path], skipped: Skipped | None = None, exclude: Sequence[str] = ()
) -> Iterator[Path]:
    """Each path that is not a folder, as it is; and each folder's photos, at any depth, by name.

    What a walk passes over is added to `skipped` as it goes or, without one, logged at its end.
    """
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        counts = Skipped() if skipped is None else skipped
        yield from _walk(path, counts, exclude)
        if skipped is None and counts:
            log.info("%s: skipped %s", path, counts)


def why_left_out(path: PurePath, exclude: Sequence[str]) -> str | None:
    """Why a walk neither takes nor enters this file or folder, if its name is the reason."""
    if path.name.startswith("."):
        return HIDDEN
    if _SYSTEM_NAME.fullmatch(path.name):
        return SYSTEM
    for pattern in map(PurePath, exclude):
        whole = PurePath(os.path.abspath(path)) if pattern.is_absolute() else path
        if pattern.parts and _ends_with((".", *whole.parts), pattern.parts):
            return EXCLUDED
    return None


def why_no_photo(suffix: str) -> str | None:
    """What a file with this extension counts as, unless that is a photo's."""
    if PHOTO_SUFFIX.fullmatch(suffix):
        return None
    formats = _UNSUPPORTED_SUFFIXES.items()
    return next((n for n, ends in formats if re.fullmatch(ends, suffix[1:], re.I)), NOT_AN_IMAGE)


def _ends_with(names: tuple[str, ...], globs: tuple[str, ...]) -> bool:
    if not globs:
        return True
    if globs[-1] == "**":
        return any(_ends_with(names[:end], globs[:-1]) for end in range(len(names) + 1))
    # Equality too, for a folder with a name such as "Rome [2019]".
    matches = bool(names) and (names[-1] == globs[-1] or fnmatchcase(names[-1], globs[-1]))
    return matches and _ends_with(names[:-1], globs[:-1])


def _walk(top: Path, skipped: Skipped, exclude: Sequence[str]) -> Iterator[Path]:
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
        elif reason := why_left_out(entry := folder / name, exclude):
            skipped[reason] += 1
        elif os.path.isdir(entry):
            is_link = entry.is_symlink()
            real = entry.resolve() if is_link else real_folder / name
            leads_up = is_link and any(above.is_relative_to(real) for _, above, _ in open_folders)
            if real in trees or leads_up or (is_link and _is_reached_from(trees, real)):
                skipped[REPEATED] += 1
                continue
            if is_link:
                trees.add(real)
            open_folders.append((entry, real, _sorted_names(entry)))
        elif reason := _why_no_photo_file(entry):
            skipped[reason] += 1
        else:
            yield entry


def _sorted_names(folder: Path) -> Iterator[str]:
    """In a database, so that a large folder's names are not held in memory."""
    with scratch_database("CREATE TABLE names (name BLOB PRIMARY KEY) WITHOUT ROWID") as database:
        with os.scandir(folder) as entries:
            rows = ((as_blob(entry.name),) for entry in entries)
            database.executemany("INSERT OR IGNORE INTO names VALUES (?)", rows)
        for (name,) in database.execute("SELECT name FROM names ORDER BY name"):
            yield from_blob(name)


def _is_reached_from(trees: set[Path], folder: Path) -> bool:
    while folder not in trees:
        if folder.name.startswith(".") or folder == folder.parent:
            return False
        folder = folder.parent
    return True


def _why_no_photo_file(path: Path) -> str | None:
    """By name, so that a damaged photo fails and is not passed over; or else by content."""
    by_name = why_no_photo(path.suffix)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return NOT_AN_IMAGE  # opening a pipe would wait for ever
        if by_name != NOT_AN_IMAGE:
            return by_name
        with path.open("rb", buffering=0) as file:
            format = format_of(file.read(SIGNATURE_BYTES))
        return None if format in FORMATS else format or NOT_AN_IMAGE
    except OSError as error:
        # A folder that may be listed but not entered hides what its entries are.
        return None if isinstance(error, PermissionError) and not os.path.lexists(path) else by_name


def sidecar_stems(photo: Path) -> list[str]:
    """cat.jpg and cat for cat.jpg. But beside it, cat.jpg.webp has only its whole name."""
    other = photo.with_suffix("")
    is_taken = PHOTO_SUFFIX.fullmatch(other.suffix) and os.path.isfile(other)
    return [photo.name] if is_taken else [photo.name, photo.stem]


def find_sidecars(photo: Path, suffix: str) -> Iterator[Path]:
    """Those that exist, the long name first, with the suffix in any case and any Unicode form."""
    suffixes = (suffix, suffix.upper(), suffix.title())
    names = [stem + suffix for stem in sidecar_stems(photo) for suffix in suffixes]
    names += [unicodedata.normalize(form, name) for name in names for form in ("NFC", "NFD")]
    return filter(os.path.lexists, map(photo.with_name, dict.fromkeys(names)))


def sample_photos() -> list[Path]:
    spec = importlib.util.find_spec("skimage")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name="scikit-image")
    return [Path(spec.origin).with_name("data") / name for name in SAMPLES]
