"""How a Ray job goes on after a photo crashes its worker."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gla.errors import GlaError
from gla.jobs.rows import Record

WHOLE_ATTEMPTS = 2  # one death is more often the machine's than a photo's
FRUITLESS_ATTEMPTS = 5  # that ended with no photo in hand


@dataclass
class Attempts:
    count: int = 0
    in_hand: int | None = None  # the place of the photo that is being captioned by itself
    culprits: set[int] = field(default_factory=set)


class AttemptLog:
    """Remembers the attempts at each unfinished block. It outlives the workers that make them."""

    def __init__(self) -> None:
        self._blocks = defaultdict[int, Attempts](Attempts)

    def begin(self, block: int) -> Attempts:
        attempts = self._blocks[block]
        attempts.count += 1
        if attempts.in_hand is not None:
            attempts.culprits.add(attempts.in_hand)
            attempts.in_hand = None
        return attempts

    def take(self, block: int, place: int | None) -> None:
        self._blocks[block].in_hand = place

    def finish(self, block: int) -> None:
        self._blocks.pop(block, None)


def caption_block(
    block: int,
    paths: list[str],
    caption: Callable[[list[str]], Iterator[Record]],
    tell: Callable[..., Any],
) -> list[Record]:
    """`tell` calls the method of the `AttemptLog` that it is given the name of."""
    attempts: Attempts = tell("begin", block)
    if attempts.count - len(attempts.culprits) > WHOLE_ATTEMPTS + FRUITLESS_ATTEMPTS:
        raise GlaError(f"workers keep dying near {paths[0]}, though no photo is the cause")
    if attempts.count <= WHOLE_ATTEMPTS:
        rows = list(caption(paths))
    else:
        rows = []
        for place, path in enumerate(paths):
            if place in attempts.culprits:
                cause = "its worker died each time, from a crash or from lack of memory"
                rows.append({"path": path, "error": f"{path}: {cause}"})
            else:
                tell("take", block, place)
                rows += caption([path])
    tell("finish", block)
    return rows
