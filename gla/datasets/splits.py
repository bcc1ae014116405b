"""Keeping training and test images apart, in tables and in Karpathy's files."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gla.datasets.images import CaptionedImage
from gla.datasets.tables import Table, plain
from gla.errors import GlaError

log = logging.getLogger("gla")
TRAINING_SPLITS, TEST_SPLITS = ("train", "restval"), ("test",)
_SPLIT_NAME = re.compile(
    r"(train(ing)?|test(ing)?|(rest|e)?val(id|idation)?|dev|h[eo]ld.?out)(.?set)?\d*", re.I
)
_KNOWN = (*TRAINING_SPLITS, *TEST_SPLITS, "val", "dev")
_SYNONYMS = {"training": "train", "testing": "test", "valid": "val", "validation": "val"}


def split_column(table: Table) -> str | None:
    """Under any other heading than split, a column must hold several splits' names."""
    for column in table.named("split") + table.mostly(_SPLIT_NAME.fullmatch):
        values = {_standard(row.get(column)) for row in table.rows.values()}
        if plain(column) == "split" or len(set(filter(_SPLIT_NAME.fullmatch, values))) > 1:
            return column
    return None


def in_splits(
    path: Path, images: list[CaptionedImage], named: Sequence[str], usual: Sequence[str]
) -> list[CaptionedImage]:
    """Those in the splits that the user `named`, or else in the `usual` ones, if there are any."""
    found = Counter(_standard(image.split) for image in images if image.split is not None)
    if not (found or named):
        return images
    wanted = list(map(_standard, named or usual))
    absent = [name for name in wanted if name not in found]
    if absent and (named or absent == wanted):
        remedy = f"choose from {', '.join(sorted(found)[:20])} with --split"
        if not found:
            remedy = "only a Karpathy file, or a table with a column named split, has splits"
        raise GlaError(f"{path}: no image is in the split {absent[0]!r}; {remedy}")
    if others := [name for name in found if name not in wanted]:
        level = logging.INFO if named or set(others).issubset(_KNOWN) else logging.WARNING
        counts = ", ".join(f"{found[name]:,} in {name!r:.40}" for name in others[:20])
        log.log(level, "%s: left out other splits, which --split can name: %s", path, counts)
    return [image for image in images if _standard(image.split) in wanted]


def _standard(split: object) -> str:
    name = plain(str(split))
    return _SYNONYMS.get(name, name)
