"""Telling what kind of file holds the captions, and handing it to that kind's reader."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gla.core.files import read_json, read_text
from gla.datasets import sidecars as lines
from gla.datasets.coco import TRAINING_SPLITS, coco_images, refuse_splits
from gla.datasets.columns import Table
from gla.datasets.delimited import looks_like_table, read_table
from gla.datasets.images import CaptionedImage, is_photo_name
from gla.datasets.table_files import json_values, table_of
from gla.datasets.rows import of_splits, table_images
from gla.datasets.spacing import check_spacing
from gla.errors import GlaError

_BINARY_TABLES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


class _Document(NamedTuple):
    value: Any  # JSON that should be in COCO's or Karpathy's format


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

    `path` is a COCO or Karpathy file, a CSV or TSV table, JSON lines, a Flickr token file (each
    may be gzipped) or a folder of .txt sidecars. Unless `with_photos`, no photo need be named, and
    it may be plain text with a caption on each line. Where a file has splits, the images are those
    of `splits`, or if none is named, of `usual_splits`.
    """
    chosen = [column for column in (photo_column, caption_column) if column is not None]
    content = _read(path, chosen, with_photos)
    if isinstance(content, Table):
        table = of_splits(content, splits, usual_splits)
        found = table_images(table, photo_column, caption_column, with_photos) if table.rows else []
    elif chosen and with_photos:
        raise GlaError(f"{path}: only a table or JSON lines has columns to choose from")
    elif isinstance(content, _Document):
        found = coco_images(path, content.value, splits, usual_splits)
    else:
        refuse_splits(path, splits)
        found = content
    images = [image for image in found if image.captions]
    if not images:
        raise GlaError(f"{path}: there is no caption in it")
    check_spacing(path, images)
    return images


def _read(
    path: Path, chosen: Sequence[str], with_photos: bool
) -> Table | _Document | list[CaptionedImage]:
    if path.is_dir():
        return lines.sidecar_images(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _BINARY_TABLES:
        raise GlaError(f"{path}: gla does not read {suffix} files; save the table as CSV in UTF-8")
    if suffix == ".json":
        try:
            return _from_json(path, read_json(path, GlaError))
        except GlaError as error:
            # pandas and Hugging Face's datasets write JSON lines under this ending too.
            if getattr(error.__cause__, "msg", None) != "Extra data":
                raise
    text = read_text(path, GlaError)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        values = list(json_values(path, text))
        return _from_json(path, values[0][1]) if len(values) == 1 else table_of(path, values)
    if with_photos or chosen or suffix in (".csv", ".tsv") or looks_like_table(text):
        return read_table(path, text, chosen)
    return lines.plain_text_images(text)


def _from_json(path: Path, value: Any) -> Table | _Document:
    if isinstance(value, list) and value:
        return table_of(path, ((f"entry [{index}]", entry) for index, entry in enumerate(value)))
    if isinstance(value, dict) and value and all(map(is_photo_name, value)):
        entries = ((n, e if isinstance(e, dict) else {"caption": e}) for n, e in value.items())
        return table_of(path, ((name, entry | {"file_name": name}) for name, entry in entries))
    if isinstance(value, dict) and value and not {"images", "annotations"} & value.keys():
        return table_of(path, [("line 1", value)])
    return _Document(value)
