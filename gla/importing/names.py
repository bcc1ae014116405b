"""A user's tensor names to ours."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeAlias

from gla.core.files import read_json
from gla.errors import CheckpointError
from gla.importing.misfits import Misfits
from gla.model.state_files import without_compile_marks

NameMap: TypeAlias = Mapping[str, str | None] | str | os.PathLike[str] | None  # or its file


def renamed(names: Collection[str], name_map: NameMap, misfits: Misfits) -> dict[str, str]:
    """Each name that is not left out, and what it becomes. Those that the map changes are first."""
    claims: dict[str, list[tuple[int, int, str | None]]] = {name: [] for name in names}
    for key, target in _read(name_map).items():
        # The names have lost the prefix of data parallelism, which the map may still have.
        spans = _spans(key, names) or _spans(key.removeprefix("module."), names)
        if not spans and target is not None:
            misfits.add("in the map, but not in the model", key, "(a key is one of your names)")
        for name, (start, end) in spans.items():
            claims[name].append((start, end, target))

    new_names = {}
    for name in sorted(names, key=lambda name: not claims[name]):
        # The outermost key wins, and then the longest.
        _, end, target = min(claims[name], key=lambda c: (c[0], -c[1]), default=(0, 0, ""))
        if target is not None:
            new_names[name] = (target + name[end:]).lstrip(".")
    return new_names


def _read(given: NameMap) -> dict[str, str | None]:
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


def _bare(name: str) -> str:
    return without_compile_marks(name.strip().removesuffix("*").strip("."))


def _spans(key: str, names: Collection[str]) -> dict[str, tuple[int, int]]:
    """Where `key` is in each name: at its start or, if it starts none, after a wrapper's name."""
    starts = {name: f".{name}.".find(f".{key}.") for name in names}
    inside = [n for n, at in starts.items() if at > 0 and "encoder" not in n[:at].split(".")]
    matched = [name for name in names if starts[name] == 0] or inside
    return {name: (starts[name], starts[name] + len(key)) for name in matched}
