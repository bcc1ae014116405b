"""The rows of a table, gathered into one entry for each photo."""

import ast
import contextlib
import logging
import posixpath
import re
from collections import defaultdict
from typing import Any

from gla.datasets import columns
from gla.datasets.images import CaptionedImage
from gla.datasets.names import CAPTION_NUMBER, is_photo_name
from gla.datasets.tables import Table, has_value, warn_of
from gla.errors import GlaError

log = logging.getLogger("gla")


def table_images(
    table: Table, photo_column: str | None, caption_column: str | None, with_photos: bool
) -> list[CaptionedImage]:
    """Without photos, rows still belong together if they have the same photo's name or id."""
    key: str | None
    if with_photos:
        key = columns.photo_column(table, photo_column)
        captions = columns.caption_columns(table, caption_column, key)
    else:
        possible = [c for c in columns.possible_photo_columns(table) if c != caption_column]
        captions = columns.caption_columns(table, caption_column, next(iter(possible), None))
        key = next(iter(possible + table.named("id")), None)
    if len(table.columns) > len(captions) + bool(key):
        log.info("%s: the captions are read from %s", table.path, ", ".join(map(repr, captions)))

    images: dict[str, CaptionedImage] = {}
    changes: dict[str, list[str]] = defaultdict(list)
    for place, cells in table.rows:
        name = photo_name(cells.get(key) if key else None)
        texts = [text for column in captions for text in _texts(cells.get(column))]
        if not texts or (with_photos and not name):
            changes[f"left out rows that have no {'photo' if texts else 'caption'}"].append(place)
            continue
        name = name or place
        image = images.setdefault(name, CaptionedImage(name, name if with_photos else None, []))
        for text in texts:
            if not isinstance(text, str):
                raise GlaError(f"{table.path}: {place}: the caption is {text!r:.40}, not text")
            image.texts.append(text.strip())
    for change, places in changes.items():
        warn_of(table.path, change, places)
    return list(images.values())


def photo_name(cell: Any) -> str:
    """The cell as a path with forward slashes, or "" if it names no photo."""
    if isinstance(cell, dict):  # how Hugging Face's datasets write an image
        cell = cell.get("path")
    if isinstance(cell, list) or not has_value(cell):
        return ""
    name, numbered = CAPTION_NUMBER.subn("", str(cell).strip())
    if numbered and not is_photo_name(name):
        return ""  # Flickr8k lists 2258277193_586949ec62.jpg.1, which is not among its photos
    return posixpath.normpath(name.replace("\\", "/"))


def _texts(cell: Any) -> list[Any]:
    # pandas writes a list into a cell as Python prints it, and a numpy array without the commas.
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1, \2", cell))
    return list(filter(has_value, cell if isinstance(cell, list) else [cell]))
