"""Reading the captions that people wrote for photos, from any kind of caption file."""

import ast
import contextlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gla.core.files import read_lines
from gla.datasets.cleaning import with_words
from gla.datasets.coco import coco_images
from gla.datasets.images import CaptionedImage, photo_name
from gla.datasets.splits import TRAINING_SPLITS, in_splits, split_column
from gla.datasets.table_files import read_table
from gla.datasets.tables import Table, has_value, warn_of
from gla.errors import GlaError
from gla.photos.finding import Skipped, find_photos, find_sidecars

log = logging.getLogger("gla")


def read_captions(
    path: Path,
    splits: Sequence[str] = (),
    usual_splits: Sequence[str] = TRAINING_SPLITS,
    *,
    photo_column: str | None = None,
    caption_column: str | None = None,
    with_photos: bool = True,
) -> list[CaptionedImage]:
    """The images that have at least one caption, in the file's order.

    docs/caption-files.md lists the formats. Unless `with_photos`, no photo need be named, and the
    file may be plain text with a caption on each line. Where a file has splits, the images are
    those of `splits`, or if none is named, of `usual_splits`.
    """
    chosen = [column for column in (photo_column, caption_column) if column]
    content = None if path.is_dir() else read_table(path, chosen, may_be_sentences=not with_photos)
    if isinstance(content, Table):
        found = _rows(content, photo_column, caption_column, with_photos) if content.rows else []
    elif chosen:
        raise GlaError(f"{path}: only a table or JSON lines has columns to choose from")
    else:
        found = coco_images(path, content) if content else _sidecar_images(path)
    if not (images := with_words(path, in_splits(path, found, splits, usual_splits))):
        raise GlaError(f"{path}: there is no caption in it")
    return images


def _rows(
    table: Table, photo_column: str | None, caption_column: str | None, with_photos: bool
) -> list[CaptionedImage]:
    """One for each row. Without photos, rows still share an id if they name one photo or id."""
    photos = table.named(photo_column) if photo_column else table.photo_columns()
    if with_photos:
        table.only(photos, "photos' names", "head it 'photo', or give --photo-column")
    split = split_column(table)
    captions = table.caption_columns(caption_column, taken=[*photos, split])
    if len(table.columns) > len(captions) + len(photos):
        log.info("%s: the captions are read from %s", table.path, ", ".join(map(repr, captions)))

    key, images, incomplete = next(iter(photos + table.named("id")), ""), [], []
    for place, row in table.rows.items():
        name = photo_name(row[key]) if has_value(row.get(key)) else ""
        texts = [text for column in captions for text in _texts(row.get(column))]
        if odd := [text for text in texts if not isinstance(text, str)]:
            raise GlaError(f"{table.path}: {place}: the caption is {odd[0]!r:.40}, not text")
        if texts and (name or not with_photos):
            file_name, its_split = name if with_photos else None, split and str(row.get(split, ""))
            images.append(CaptionedImage(name or place, file_name, [], texts, split=its_split))
        else:
            incomplete.append(place)
    warn_of(table.path, "left out rows that lack a photo or a caption", incomplete)
    return images


def _texts(cell: Any) -> list[Any]:
    # pandas writes a list into a cell as Python prints it, and a numpy array without the commas.
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1, \2", cell))
    return list(filter(has_value, cell if isinstance(cell, list) else [cell]))


def _sidecar_images(folder: Path) -> list[CaptionedImage]:
    """Each photo's photo.jpg.txt or photo.txt; in a folder without photos, every .txt file."""
    found = sorted(folder.rglob("*.[tT][xX][tT]"))
    texts = [f for f in found if f.is_file() and "/." not in f"/{f.relative_to(folder)}"]
    photos = list(find_photos([folder], Skipped())) or [text.with_suffix("") for text in texts]
    images, photo_of = [], dict[Path, Path]()
    for photo in photos:
        sidecar = next(filter(Path.is_file, find_sidecars(photo, ".txt")), None)
        if sidecar and (other := photo_of.setdefault(sidecar, photo)) != photo:
            raise GlaError(
                f"{sidecar} could describe {other.name} or {photo.name}; rename it to "
                f"{other.name}.txt or {photo.name}.txt"
            )
        name = photo.relative_to(folder).as_posix()
        lines = read_lines(sidecar, GlaError) if sidecar else ()
        images.append(CaptionedImage(name, name, [], [line for _, line in lines]))
    if not photo_of:
        raise GlaError(
            f"{folder}: no photo in it has a sidecar, as photo.txt for photo.jpg; for the captions "
            "in a table such as metadata.jsonl, name that file"
        )
    unread = [text for text in texts if text not in photo_of]
    warn_of(folder, "left out text files that are no photo's sidecar", unread)
    return images
