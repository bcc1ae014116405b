"""Which columns of a table hold the photos' names and the captions."""

import re
from collections.abc import Sequence
from typing import Any

from gla.datasets.names import is_photo_name
from gla.datasets.tables import Table, plain
from gla.errors import GlaError

PHOTO_HEADING = re.compile(
    r"(image|img|photo|picture)(file)?(name|path)?|file(name|path)?|path|imageid"
)
# Numbered columns, such as caption_1 to caption_5, are read together.
CAPTION_HEADING = re.compile(
    r"(?:image|photo)?(caption|text|description|title|comment|sentence|prompt|raw|alt)(?:text|s)?\d*"
)
_MOST_NAMED = 20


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
    return only(table, possible, "photos' names", "choose one with --photo-column", chosen)


def caption_columns(table: Table, chosen: str | None, photo: str | None) -> list[str]:
    others = [column for column in table.columns if column != photo]
    kinds = {c: found[1] for c in others if (found := CAPTION_HEADING.fullmatch(plain(c)))}
    if chosen is not None:
        possible = table.named(chosen)
    elif "caption" in kinds.values():
        return [column for column in kinds if kinds[column] == "caption"]
    elif len(set(kinds.values())) > 1:
        possible = list(kinds)
    elif kinds and "title" not in kinds.values():  # a title may stand beside the real caption
        return list(kinds)
    elif photo or len(others) == 1 or table.mostly(_is_address):
        # Among several columns, one of single words is more likely a category than the captions.
        prose = table.mostly(lambda v: _is_text(v) and (not others[1:] or " " in str(v)))
        possible = [column for column in others if column in prose or column in kinds]
    else:
        possible = []
    return [only(table, possible, "captions", "choose one with --caption-column", chosen)]


def only(
    table: Table, possible: list[str], content: str, remedy: str, chosen: str | None = None
) -> str:
    """The one possible column. A doubt is never settled by a guess."""
    if len(possible) == 1:
        return possible[0]
    if possible:
        fault = f"the {content} could be in the column {_listed(possible, 'or')}"
    else:
        fault = "no column " + (f"is named {chosen!r}" if chosen else f"seems to hold {content}")
        fault += f" among {_listed(table.columns, 'and')}"
    raise GlaError(f"{table.path}: {fault}; {remedy}")


def _is_address(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


def _is_text(value: Any) -> bool:
    has_letters = isinstance(value, str | list) and any(map(str.isalpha, str(value)))
    return has_letters and not is_photo_name(value) and not _is_address(value)


def _listed(columns: Sequence[str], conjunction: str) -> str:
    *first, last = [f"{column!r:.40}" for column in columns[:_MOST_NAMED]] or ["no columns"]
    if len(columns) > _MOST_NAMED:
        first, last = [*first, last], f"{len(columns) - _MOST_NAMED:,} more"
    return f"{', '.join(first)} {conjunction} {last}" if first else last
