"""All the ways in which a user's tensors fail to fit a module, reported at once."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from gla.errors import CheckpointError

LONGEST_LIST = 24  # of one kind under one prefix; a whole backbone would bury the rest


class Named(NamedTuple):
    name: str  # the user's
    tensor: Tensor


Weights = dict[str, Named]  # by our names


class Misfits:
    def __init__(self) -> None:
        self._lines: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._notes: list[str] = []

    def add(self, kind: str, name: str, detail: str) -> None:
        self._lines[kind, name.partition(".")[0]].append(f"{name} {detail}")

    def left_over(self, found: Named, remark: str = "") -> None:
        self.add("left over", found.name, f"{list(found.tensor.shape)}{remark}")
        if re.search(r"\.parametrizations\.|\.weight\w*_([guv]|orig)$", found.name):
            self.note(
                "Make the weights plain before saving, with torch.nn.utils' remove_weight_norm, "
                "remove_spectral_norm, prune.remove or parametrize.remove_parametrizations."
            )

    def compare(self, name: str, found: Named | None, needed: Sequence[int | str]) -> None:
        """A letter in `needed` is a size that no tensor gives."""
        shape = f"[{', '.join(map(str, needed))}]"
        if found is None:
            self.add("missing", name, shape)
        elif (given := list(found.tensor.shape)) != list(needed):
            ours = "it" if name == found.name else name
            self.add("wrong size", found.name, f"is {given}, but {ours} must be {shape}")

    def note(self, text: str) -> None:
        """Shown only if something does not fit."""
        self._notes.append(text)

    def has(self, kind: str) -> bool:
        return any(kind == found for found, _ in self._lines)

    def raise_if_any(self, headline: str) -> None:
        if not self._lines:
            return
        listed = []
        for (kind, prefix), lines in sorted(self._lines.items(), key=lambda item: item[0][0]):
            if len(lines) > LONGEST_LIST:
                lines = [*lines[:3], f"and {len(lines) - 3} more under {prefix}"]
            listed += [f"  {kind}: {line}" for line in lines]
        raise CheckpointError("\n".join([f"{headline}:", *listed, *dict.fromkeys(self._notes)]))
