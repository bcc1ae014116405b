"""The rows of a table, gathered into one entry for each photo."""

import ast
import contextlib
import html
import logging
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gla.datasets import columns
from gla.datasets.coco import check_splits, refuse_splits
from gla.datasets.columns import Table, has_value
from gla.datasets.images import CAPTION_NUMBER, CaptionedImage, is_photo_name
from gla.errors import GlaError

log = logging.getLogger("gla")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")  # HTML in a shop's descriptions, or <start> and <end>


def of_splits(table: Table, named: Sequence[str], usual: Sequence[str]) -> Table:
    """A column named split works as Karpathy's does, if it holds one of the splits asked for."""
    column = next(iter(table.named("split")), None)
    if column is None:
        refuse_splits(table.path, named)
        return table
    splits = [str(row.cells.get(column, "")).strip().lower() for row in table.rows]
    wanted = [name.lower() for name in named or usual]
    check_splits(table.path, wanted if named else (), set(splits))
    rows = [row for row, split in zip(table.rows, splits, strict=True) if split in wanted]
    if 0 < len(rows) < len(splits):
        kept = " and ".join(name for name in wanted if name in splits)
        log.info("%s: reading the %d rows of the split %s", table.path, len(rows), kept)
    return replace(table, rows=rows or table.rows)


def table_images(
    table: Table, photo_column: str | None, caption_column: str | None, with_photos: bool
) -> list[CaptionedImage]:
    """Without photos, rows still belong together if they have the same photo's name or id."""
    key: str | None
    if with_photos:
        key = photo = columns.photo_column(table, photo_column)
        captions = columns.caption_columns(table, caption_column, photo)
    else:
        possible = [c for c in columns.possible_photo_columns(table) if c != caption_column]
        captions = columns.caption_columns(table, caption_column, next(iter(possible), None))
        key = next(iter(possible + table.named("id")), None)
    if len(table.columns) > len(captions) + bool(key):
        log.info("%s: the captions are read from %s", table.path, ", ".join(map(repr, captions)))

    images: dict[str, CaptionedImage] = {}
    lacking: dict[str, list[str]] = {"photo": [], "caption": []}
    for row in table.rows:
        name = _name(row.cells.get(key) if key else None)
        texts = [text for column in captions for text in _texts(row.cells.get(column))]
        if not texts or (with_photos and not name):
            lacking["photo" if texts else "caption"].append(row.place)
            continue
        name = name or row.place
        image = images.setdefault(name, CaptionedImage(name, name if with_photos else None, []))
        try:
            for text in texts:
                image.add(text)
        except TypeError as cause:
            raise GlaError(f"{table.path}: {row.place}: {cause}") from cause
    for what, places in lacking.items():
        if places and images:
            more = f" and {len(places) - 1:,} more" if places[1:] else ""
            log.warning(
                "%s: left out rows that have no %s: %s%s", table.path, what, places[0], more
            )
    return list(images.values())


def _name(value: Any) -> str:
    if isinstance(value, dict):  # how Hugging Face's datasets write an image
        value = value.get("path")
    if isinstance(value, list) or not has_value(value):
        return ""
    name, numbered = CAPTION_NUMBER.subn("", str(value).strip())
    if numbered and not is_photo_name(name):
        return ""  # Flickr8k lists 2258277193_586949ec62.jpg.1, which is not among its photos
    return posixpath.normpath(name.replace("\\", "/"))


def _texts(cell: Any) -> list[Any]:
    # pandas writes a list into a cell as Python prints it, and a numpy array without the commas.
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1, \2", cell))
    return [
        html.unescape(_TAG.sub(" ", text)).strip() if isinstance(text, str) else text
        for text in (cell if isinstance(cell, list) else [cell])
        if has_value(text)
    ]
