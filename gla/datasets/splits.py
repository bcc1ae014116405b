"""Keeping training and test images apart, in tables and in Karpathy's files."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from gla.datasets.tables import plain
from gla.errors import GlaError

log = logging.getLogger("gla")
Entry = TypeVar("Entry")
TRAINING_SPLITS, TEST_SPLITS = ("train", "restval"), ("test",)
_KNOWN = (*TRAINING_SPLITS, *TEST_SPLITS, "val", "dev")
_SYNONYMS = {"training": "train", "testing": "test", "valid": "val", "validation": "val"}


class Splits(NamedTuple):
    named: Sequence[str]  # by the user
    usual: Sequence[str]  # read if none is named

    def choose(self, path: Path, entries: Sequence[Entry], splits: Sequence[object]) -> list[Entry]:
        """`splits` says which split each entry is in."""
        names = list(map(_standard, splits))
        found, wanted = Counter(names), list(map(_standard, self.named or self.usual))
        absent = [name for name in wanted if name not in found]
        if absent and (self.named or absent == wanted):
            raise GlaError(
                f"{path}: no image is in the split {absent[0]!r}; choose from "
                f"{', '.join(sorted(found)[:20])} with --split"
            )
        if others := [(name, count) for name, count in found.most_common() if name not in wanted]:
            is_expected = self.named or all(name in _KNOWN for name, _ in others)
            log.log(
                logging.INFO if is_expected else logging.WARNING,
                "%s: left out other splits, which --split can name: %s",
                path,
                ", ".join(f"{count:,} in {name!r:.40}" for name, count in others[:20]),
            )
        return [entry for entry, name in zip(entries, names, strict=True) if name in wanted]

    def refuse(self, path: Path) -> None:
        """For a file that has no splits."""
        if self.named:
            raise GlaError(
                f"{path}: only a Karpathy split file has splits to choose from, or a table with a "
                "column named split"
            )


def is_split_name(value: object) -> bool:
    return _standard(value) in _KNOWN


def _standard(split: object) -> str:
    name = plain(str(split))
    return _SYNONYMS.get(name, name)
