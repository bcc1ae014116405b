"""Rows of named cells, whatever kind of file they came from."""

import logging
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

log = logging.getLogger("gla")
_NO_VALUE = frozenset({"", "n/a", "#n/a", "na", "nan", "null", "none", "\\n"})


class Row(NamedTuple):
    place: str  # such as "line 7"
    cells: dict[str, Any]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    rows: Sequence[Row]

    def named(self, name: str) -> list[str]:
        """The column of exactly this name, or else those spelt alike, or else of this number."""
        if name in self.columns:
            return [name]
        alike = [column for column in self.columns if plain(column) == plain(name) != ""]
        return alike or [c for number, c in enumerate(self.columns, 1) if str(number) == name]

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


def warn_of(path: Path, change: str, places: Sequence[object]) -> None:
    """Counts what reading dropped or changed, and says where the first is."""
    if places:
        more = f" and {len(places) - 1:,} more" if places[1:] else ""
        log.warning("%s: %s: %s%s", path, change, places[0], more)
