"""Keeping training and test images apart, in tables and in Karpathy's files."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from gla.datasets.tables import Table, plain
from gla.errors import GlaError

log = logging.getLogger("gla")
Entry = TypeVar("Entry")
TRAINING_SPLITS, TEST_SPLITS = ("train", "restval"), ("test",)
_SPLIT_NAME = re.compile(
    r"(train(ing)?|test(ing)?|(rest|e)?val(id|idation)?|dev|h[eo]ld.?out)(.?set)?\d*", re.I
)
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

    def of_table(self, table: Table) -> Table:
        """Under any other heading than split, a column must hold several splits' names."""
        for column in table.named("split") + table.mostly(_is_split_name):
            names = [str(row.cells.get(column, "")) for row in table.rows]
            if plain(column) == "split" or len(set(map(plain, filter(_is_split_name, names)))) > 1:
                return replace(table, rows=self.choose(table.path, table.rows, names))
        self.refuse(table.path)
        return table

    def refuse(self, path: Path) -> None:
        """For a file that has no splits."""
        if self.named:
            raise GlaError(
                f"{path}: only a Karpathy split file has splits to choose from, or a table with a "
                "column named split"
            )


def _is_split_name(value: object) -> bool:
    return bool(_SPLIT_NAME.fullmatch(str(value).strip()))


def _standard(split: object) -> str:
    name = plain(str(split))
    return _SYNONYMS.get(name, name)
