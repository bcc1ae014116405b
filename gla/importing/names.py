"""A user's tensor names to ours."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from gla.core.files import read_json
from gla.errors import CheckpointError
from gla.importing.misfits import Misfits, Named
from gla.model.state_files import Tensors, without_compile_marks

NameMap: TypeAlias = Mapping[str, str | None]
ENCODER = "encoder"


@dataclass
class SortedTensors:
    """Under our names. The encoder's are relative to the encoder."""

    decoder: dict[str, Named] = field(default_factory=dict)
    encoder: dict[str, Named] = field(default_factory=dict)
    outside_encoder: Tensors = field(default_factory=dict)  # as mapped, those left over included


def read_name_map(given: NameMap | str | os.PathLike[str] | None) -> NameMap:
    source, rules = "name_map", given or {}
    if isinstance(given, str | os.PathLike):
        source, rules = str(given), read_json(Path(given), CheckpointError)
    if not isinstance(rules, Mapping) or not all(
        isinstance(theirs, str) and isinstance(ours, str | None) for theirs, ours in rules.items()
    ):
        raise CheckpointError(
            f"{source}: a name map is one object from your names to "
            'gla\'s, or to null to leave a tensor out: {"fc": "output", "criterion": null}'
        )
    return {_bare(theirs): ours and _bare(ours) for theirs, ours in rules.items()}


def sort_tensors(
    tensors: Tensors, name_map: NameMap, decoder_names: Collection[str], misfits: Misfits
) -> SortedTensors:
    """Any prefix may stand before our names. That is safe because nothing may be left over."""
    renamed = _renamed(tensors, name_map, misfits)
    found = SortedTensors()
    # The map's choices come first, so that it is another claimant that is left over.
    for theirs in sorted(renamed, key=lambda name: renamed[name] == name):
        named, parts = Named(theirs, tensors[theirs]), renamed[theirs].split(".")
        if ENCODER in parts[:-1]:
            group, ours = found.encoder, ".".join(parts[parts.index(ENCODER) + 1 :])
        else:
            group, ours = found.decoder, ".".join(parts[-2:]).removesuffix("_l0")
            is_taken = renamed[theirs] in found.outside_encoder
            found.outside_encoder["other." * is_taken + renamed[theirs]] = named.tensor
        if ours in group:
            misfits.left_over(named, f", since {group[ours].name} is taken as {ours}")
        elif group is found.encoder or ours in decoder_names:
            group[ours] = named
        else:
            is_mapped = renamed[theirs] != theirs
            misfits.left_over(named, f", mapped to {renamed[theirs]}" if is_mapped else "")
    return found


def _bare(name: str) -> str:
    return without_compile_marks(name.strip().removesuffix("*").strip("."))


def _renamed(names: Collection[str], name_map: NameMap, misfits: Misfits) -> dict[str, str]:
    """Each name that is not left out, and what it becomes."""
    claims: dict[str, list[tuple[int, int, str | None]]] = {name: [] for name in names}
    for key, target in name_map.items():
        spans = _spans(key, names)
        if not spans and target is not None:
            misfits.add("in the map, but not in the model", key, "(a key is one of your names)")
        for name, (start, end) in spans.items():
            claims[name].append((start, end, target))

    renamed = {}
    for name, found in claims.items():
        # The outermost key wins, and then the longest.
        _, end, target = min(found, key=lambda claim: (claim[0], -claim[1]), default=(0, 0, ""))
        if target is not None:
            renamed[name] = (target + name[end:]).lstrip(".")
    return renamed


def _spans(key: str, names: Collection[str]) -> dict[str, tuple[int, int]]:
    """Where `key` is in each name: at its start or, if it starts none, after a wrapper's name."""
    starts = {name: f".{name}.".find(f".{key}.") for name in names}
    if 0 in starts.values():
        return {name: (0, len(key)) for name, start in starts.items() if start == 0}
    inside = {
        name: (start, start + len(key))
        for name, start in starts.items()
        if start > 0 and ENCODER not in name[:start].split(".")
    }
    # The names have lost the prefix of data parallelism, which the map may still have.
    if not inside and key.startswith("module."):
        return _spans(key.removeprefix("module."), names)
    return inside
