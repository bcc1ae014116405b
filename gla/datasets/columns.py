"""Which columns of a table hold the photos' names and the captions."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gla.datasets.images import is_photo_name
from gla.errors import GlaError

PHOTO_HEADING = re.compile(
    r"(image|img|photo|picture)(file)?(name|path)?|file(name|path)?|path|imageid"
)
# Numbered columns, such as caption_1 to caption_5, are read together.
CAPTION_HEADING = re.compile(
    r"(?:image|photo)?(caption|text|description|title|comment|sentence|prompt|raw|alt)(?:text|s)?\d*"
)
_NO_VALUE = frozenset({"", "n/a", "#n/a", "na", "nan", "null", "none", "\\n"})
_MOST_NAMED = 20


class Row(NamedTuple):
    place: str  # such as "line 7"
    cells: dict[str, Any]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    rows: Sequence[Row]

    def named(self, heading: str) -> list[str]:
        """The column of exactly this name, or else those that are only spelt differently."""
        if heading in self.columns:
            return [heading]
        return [column for column in self.columns if plain(column) == plain(heading) != ""]

    def mostly(self, test: Callable[[Any], bool]) -> list[str]:
        """The columns in which more than half of the values pass `test`."""
        votes = dict.fromkeys(self.columns, 0)
        for row in self.rows:
            for column, value in row.cells.items():
                if has_value(value):
                    votes[column] += 1 if test(value) else -1
        return [column for column in self.columns if votes[column] > 0]


def plain(heading: str) -> str:
    """A heading without its case, spaces and punctuation: "File name" is "file_name"."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", heading).casefold()))


def has_value(cell: Any) -> bool:
    """False for an empty cell, and for what spreadsheets, pandas and databases write in one."""
    return str(cell).strip().lower() not in _NO_VALUE


def possible_photo_columns(table: Table) -> list[str]:
    by_name = [column for column in table.columns if PHOTO_HEADING.fullmatch(plain(column))]
    by_content = table.mostly(lambda value: is_photo_name(value) and not _is_address(value))
    return [column for column in by_content if column in by_name] or by_content or by_name


def photo_column(table: Table, chosen: str | None) -> str:
    possible = possible_photo_columns(table) if chosen is None else table.named(chosen)
    if not possible and len(table.columns) == 1:
        raise GlaError(
            f"{table.path} names no photos; give each photo's file name and its caption in two "
            "columns"
        )
    return _only(table, possible, chosen, "photos' names", "--photo-column")


def caption_columns(table: Table, chosen: str | None, photo: str | None) -> list[str]:
    possible = []
    if chosen is not None:
        possible = table.named(chosen)
    else:
        kinds: dict[str, list[str]] = {}
        for column in table.columns:
            if column != photo and (heading := CAPTION_HEADING.fullmatch(plain(column))):
                kinds.setdefault(heading[1], []).append(column)
        if "caption" in kinds:
            return kinds["caption"]
        possible = [column for columns in kinds.values() for column in columns]
        # A title beside a column of another name need not be the caption.
        if len(kinds) == 1 and "title" not in kinds:
            return possible
        if len(kinds) < 2 and (photo or len(table.columns) == 1 or table.mostly(_is_address)):
            possible = [column for column in table.mostly(_is_prose) if column != photo]
    return [_only(table, possible, chosen, "captions", "--caption-column")]


def _is_address(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


def _is_prose(value: Any) -> bool:
    has_letters = isinstance(value, str | list) and any(map(str.isalpha, str(value)))
    return has_letters and not is_photo_name(value) and not _is_address(value)


def _only(table: Table, possible: list[str], chosen: str | None, content: str, flag: str) -> str:
    if len(possible) == 1:
        return possible[0]
    if possible:
        fault = f"the {content} could be in the column {_listed(possible, 'or')}"
    else:
        fault = "no column " + (f"is named {chosen!r}" if chosen else f"seems to hold {content}")
        fault += f" among {_listed(table.columns, 'and')}"
    raise GlaError(f"{table.path}: {fault}; choose one with {flag}")


def _listed(columns: Sequence[str], conjunction: str) -> str:
    *first, last = [f"{column!r:.40}" for column in columns[:_MOST_NAMED]]
    if len(columns) > _MOST_NAMED:
        first, last = [*first, last], f"{len(columns) - _MOST_NAMED:,} more"
    return f"{', '.join(first)} {conjunction} {last}" if first else last
