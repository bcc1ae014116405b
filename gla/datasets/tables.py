"""Rows of named cells, whatever file they came from, and which columns hold what."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gla.datasets.images import is_photo_name
from gla.errors import GlaError

log = logging.getLogger("gla")
PHOTO_HEADING = re.compile(
    r"(image|img|photo|picture)(file)?(name|path)?|file(name|path)?|path|imageid"
)
# Numbered columns, such as caption_1 to caption_5, are read together.
CAPTION_HEADING = re.compile(
    r"(?:image|photo)?(caption|text|description|title|comment|sentence|prompt|raw|alt)(?:text|s)?\d*"
)
_NO_VALUE = frozenset({"", "n/a", "#n/a", "na", "nan", "null", "none", "\\n"})


class Table(NamedTuple):
    path: Path
    columns: list[str]
    rows: dict[str, dict[str, Any]]  # by their place, such as "line 7"

    def named(self, name: str) -> list[str]:
        """The column of exactly this name, or else those spelt alike, or else of this number."""
        if name in self.columns:
            return [name]
        alike = [column for column in self.columns if plain(column) == plain(name) != ""]
        return alike or [c for number, c in enumerate(self.columns, 1) if str(number) == name]

    def mostly(self, test: Callable[[str], object]) -> list[str]:
        """The columns in which more than half of the values pass `test`."""
        votes = dict.fromkeys(self.columns, 0)
        for row in self.rows.values():
            for column, value in row.items():
                if has_value(value):
                    votes[column] += 1 if test(str(value)) else -1
        return [column for column in self.columns if votes[column] > 0]

    def photo_columns(self) -> list[str]:
        """Those that could hold the photos' names."""
        by_heading = [column for column in self.columns if PHOTO_HEADING.fullmatch(plain(column))]
        by_content = self.mostly(lambda value: is_photo_name(value) and "://" not in value)
        return [column for column in by_content if column in by_heading] or by_content or by_heading

    def caption_columns(self, chosen: str | None, taken: Sequence[str | None]) -> list[str]:
        others = [column for column in self.columns if column not in taken]
        kinds = {c: found[1] for c in others if (found := CAPTION_HEADING.fullmatch(plain(c)))}
        if chosen:
            possible = self.named(chosen)
        elif "caption" in kinds.values():
            return [column for column in kinds if kinds[column] == "caption"]
        elif len(set(kinds.values())) == 1 and "title" not in kinds.values():
            return list(kinds)
        else:
            # Among several columns, one of single words is more likely a category.
            prose = self.mostly(re.compile(r"\s" if others[1:] else r"[^\W\d]").search)
            possible = [column for column in others if column in prose or column in kinds]
        return [self.only(possible, "captions", "head it 'caption', or give --caption-column")]

    def only(self, possible: list[str], content: str, remedy: str) -> str:
        """The one possible column. A doubt is never settled by a guess."""
        if len(possible) != 1:
            listed = ", ".join(map(repr, possible or self.columns))
            raise GlaError(
                f"{self.path}: cannot tell which column holds the {content}, among {listed:.400}; "
                f"{remedy}"
            )
        return possible[0]


def plain(heading: str) -> str:
    """A heading without its case, spaces and punctuation: "File name" is "file_name"."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", heading).casefold()))


def has_value(cell: Any) -> bool:
    """False for an empty cell, and for what spreadsheets, pandas and databases write in one."""
    return str(cell).strip().lower() not in _NO_VALUE


def warn_of(path: Path, change: str, places: Sequence[object]) -> None:
    """Counts what reading dropped or changed, and says where the first is."""
    if places:
        more = f" and {len(places) - 1:,} more" if places[1:] else ""
        log.warning("%s: %s: %s%s", path, change, places[0], more)
