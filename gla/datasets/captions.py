"""Reading the captions that people wrote for photos, from any kind of caption file."""

from collections.abc import Sequence
from pathlib import Path

from gla.datasets.cleaning import with_words
from gla.datasets.coco import coco_images
from gla.datasets.images import CaptionedImage
from gla.datasets.rows import table_images
from gla.datasets.sidecars import sidecar_images
from gla.datasets.splits import TRAINING_SPLITS, Splits
from gla.datasets.table_files import read_table
from gla.datasets.tables import Table
from gla.errors import GlaError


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
    chosen = [column for column in (photo_column, caption_column) if column is not None]
    wanted = Splits(splits, usual_splits)
    content = None if path.is_dir() else read_table(path, chosen, may_be_sentences=not with_photos)
    if isinstance(content, Table):
        columns = (photo_column, caption_column, with_photos)
        found = table_images(wanted.of_table(content), *columns) if content.rows else []
    elif chosen and with_photos:
        raise GlaError(f"{path}: only a table or JSON lines has columns to choose from")
    elif content is None:
        wanted.refuse(path)
        found = sidecar_images(path)
    else:
        found = coco_images(path, content, wanted)
    if not (images := with_words(path, found)):
        raise GlaError(f"{path}: there is no caption in it")
    return images
