"""An XMP sidecar that gains a caption and keywords, and loses or hides nothing.

Its sources are the photo's other sidecars and the photo's own metadata. gla may change only what
it wrote itself, which it records in the sidecar:

    gla:CaptionedBy       the release of gla, once the model has seen the photo
    gla:ModelCaption      the model's caption, if it was written
    gla:ModelKeywords     the model's keywords that were added
    gla:RejectedKeywords  those that a person has deleted since
    gla:FieldHashes       for each field that gla filled, a hash of what it put there
    gla:KeywordHashes     of a person's keywords, once they have been added to every list
"""

import html
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from gla.core.files import key_of
from gla.jobs.rows import Record
from gla.jobs.sidecars.sources import (
    CAPTION,
    CAPTIONS,
    COMMENTS,
    EXIF_CAPTION,
    embedded_xmp,
    typed_text,
)
from gla.jobs.sidecars.xmp import MAX_BYTES, Xmp
from gla.photos.finding import find_sidecars
from gla.version import VERSION

# A new sidecar gets all of its sources' fields, and later it follows their changes. Not so for a
# history of edits or a file's own details, which must not be mixed with another's, nor for lists
# of keywords, which are merged.
_NOT_FOLLOWED = re.compile(
    r"(darktable|tiff):.*|exif:Pixel.*|\{http://ns.adobe.com/(camera-raw|xap/1.0/mm/).*"
    r"|dc:subject|lr:hierarchicalSubject|digiKam:TagsList"
)
# Programs choose among these, so one source's would hide another's. They come from one alone.
_DATES = ("exif:DateTimeOriginal", "xmp:CreateDate", "photoshop:DateCreated")
_SWAP_SEPARATORS = str.maketrans("/|", "|/")
# Here a keyword is a path such as Places|Rome. This is how each list spells it.
_KEYWORD_LISTS: dict[str, Callable[[str], str]] = {
    "lr:hierarchicalSubject": str,
    "digiKam:TagsList": lambda path: path.translate(_SWAP_SEPARATORS),
    "dc:subject": lambda path: path.rpartition("|")[2],
}


class XmpSidecar:
    """Made from the files as they are now. Nothing is written until `save`."""

    @staticmethod
    def path_of(photo: Path) -> Path:
        long = (path for path in find_sidecars(photo, ".xmp") if path.stem == photo.name)
        return next(long, photo.with_name(f"{photo.name}.xmp"))

    def __init__(self, photo: Path, path: Path) -> None:
        """Raises ValueError if one of the photo's sidecars cannot be read."""
        self._xmp = xmp = _read(path) if path.exists() else Xmp()
        # One with the short name may belong to a raw twin, so it is only ever read.
        others = filter(Path.exists, find_sidecars(photo, ".xmp"))
        sidecars = [other for other in others if not (path.exists() and other.samefile(path))]
        self._sources = [*map(_read, sidecars), embedded_xmp(photo)]
        entries = (entry.partition(" ") for entry in xmp.values("gla:FieldHashes"))
        self._hashes = {name: hashed for name, _, hashed in entries}
        self._take_from_sources()
        self._typed_caption = self._find_typed_caption()
        self._set_caption(self._typed_caption or typed_text(xmp, CAPTION))
        self._set_keywords(xmp.values("gla:ModelKeywords"))

    @property
    def is_changed(self) -> bool:
        return self._xmp.is_changed

    def wants_caption(self, *, force: bool) -> bool:
        return force or not (self._xmp.values("gla:CaptionedBy") and typed_text(self._xmp, CAPTION))

    def add(self, row: Record) -> None:
        self._xmp.set("gla:CaptionedBy", [VERSION])
        if not self._typed_caption:
            self._set_caption(row["caption"])
            self._xmp.set("gla:ModelCaption", [row["caption"]])
        self._set_keywords(row["keywords"])

    def save(self, file: BinaryIO) -> None:
        self._xmp.set("gla:FieldHashes", map(" ".join, sorted(self._hashes.items())))
        file.write(bytes(self._xmp))

    def _take_from_sources(self) -> None:
        is_new, source_of = not self._xmp.names(), dict[str, Xmp]()
        for source in reversed(self._sources):
            dates = _DATES if any(map(source.values, _DATES)) else ()
            source_of |= dict.fromkeys([*source.names(), *dates], source)
        for name, source in source_of.items():
            if name in CAPTIONS or name.startswith("gla:"):
                continue
            if not _NOT_FOLLOWED.fullmatch(name):
                self._follow(name, source)
            elif is_new:
                self._xmp.copy(name, source)

    def _follow(self, name: str, source: Xmp) -> None:
        """Copy a field that is new or has changed in its source, unless a person's is there."""
        hashed = key_of(source.values(name))
        present = filter(self._xmp.values, _DATES if name in _DATES else [name])
        if all(map(self._is_as_written, present)) and hashed != self._hashes.get(name):
            self._xmp.copy(name, source)
            self._hashes[name] = hashed

    def _is_as_written(self, name: str) -> bool:
        return key_of(self._xmp.values(name)) == self._hashes.get(name)

    def _may_set_caption(self, name: str) -> bool:
        is_empty_or_own = typed_text(self._xmp, name) in ("", self._xmp.text("gla:ModelCaption"))
        return is_empty_or_own or self._is_as_written(name)

    def _find_typed_caption(self) -> str:
        xmp = self._xmp
        if typed := typed_text(xmp, *(n for n in CAPTIONS if not self._may_set_caption(n))):
            return typed
        for source in self._sources:
            if typed_text(source, CAPTION):
                self._follow(CAPTION, source)  # with its translations
            if typed := typed_text(source, *CAPTIONS):
                return typed
        comments = filter(None, (typed_text(each, *COMMENTS) for each in (xmp, *self._sources)))
        copied = typed_text(xmp, CAPTION)  # it stays though its source has gone
        return next(comments, "" if copied == xmp.text("gla:ModelCaption") else copied)

    def _set_caption(self, text: str) -> None:
        # Where people typed two captions, each program goes on showing the one that it did.
        shows_another = not self._xmp.text(EXIF_CAPTION) and any(
            typed_text(source, EXIF_CAPTION) not in ("", text) for source in self._sources
        )
        for name in [CAPTION] if shows_another else CAPTIONS:
            if text and text != self._xmp.text(name) and self._may_set_caption(name):
                self._xmp.set(name, [text])
                self._hashes[name] = key_of([self._xmp.text(name)])

    def _set_keywords(self, suggested: Sequence[str]) -> None:
        """Put the model's keywords, and a person's new ones, in every list."""
        xmp, inherited = self._xmp, _keywords_in(self._sources)
        own = [keyword for keyword in xmp.values("gla:ModelKeywords") if keyword not in inherited]
        typed = [keyword for keyword in _keywords_in([xmp, *self._sources]) if keyword not in own]
        rejected = set(xmp.values("gla:RejectedKeywords"))
        for name, spelled in _KEYWORD_LISTS.items():
            rejected |= {keyword for keyword in own if spelled(keyword) not in xmp.values(name)}
        taken = {
            level.casefold() for keyword in [*typed, *rejected] for level in keyword.split("|")
        }
        added = [keyword for keyword in dict.fromkeys(suggested) if keyword.casefold() not in taken]
        # A typed keyword is spread only once, or it would return after a person deleted it.
        spread = set(xmp.values("gla:KeywordHashes"))
        new = [keyword for keyword in typed if key_of(keyword) not in spread] + added
        for name, spelled in _KEYWORD_LISTS.items():
            gone = set(map(spelled, own)) - set(map(spelled, typed + added))
            kept = [value for value in xmp.values(name) if value not in gone]
            xmp.set(name, dict.fromkeys([*kept, *map(spelled, new)]))
        xmp.set("gla:ModelKeywords", added)
        xmp.set("gla:RejectedKeywords", sorted(rejected))
        xmp.set("gla:KeywordHashes", sorted(map(key_of, typed)))


def _keywords_in(packets: Sequence[Xmp]) -> dict[str, None]:
    def values(*names: str) -> list[str]:
        return [value for xmp in packets for name in names for value in xmp.values(name)]

    paths = values("lr:hierarchicalSubject", "mediapro:CatalogSets")
    slashed = values("digiKam:TagsList", "MicrosoftPhoto:LastKeywordXMP")
    paths += [path.translate(_SWAP_SEPARATORS) for path in slashed]
    levels = {level for path in paths for level in path.split("|")}
    categories = re.findall('Assigned="1">([^<]+)', "".join(values("acdsee:categories")))
    words = [*values("dc:subject"), *map(html.unescape, categories)]
    return dict.fromkeys(paths + [word for word in words if word not in levels])


def _read(path: Path) -> Xmp:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is not a file of at most {MAX_BYTES // 10**6} MB")
        return Xmp(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is left as it is, since {error}") from error
