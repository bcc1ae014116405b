"""How a Ray job goes on after the loss of a node, or a photo that crashes its worker."""

import threading
import time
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

    def __init__(self, workers: int) -> None:
        self._blocks: dict[int, Attempts] = {}
        self._starts, self._most_starts = 0, FRUITLESS_ATTEMPTS * workers

    def may_start(self) -> bool:
        """False once workers keep dying before their model is open."""
        self._starts += 1
        return self._starts <= self._most_starts

    def started(self) -> None:
        self._starts = 0

    def begin(self, block: int) -> Attempts:
        attempts = self._blocks.setdefault(block, Attempts())
        attempts.count += 1
        if attempts.in_hand is not None:
            attempts.culprits.add(attempts.in_hand)
            attempts.in_hand = None
        return attempts

    def take(self, block: int, place: int | None) -> None:
        self._blocks.setdefault(block, Attempts()).in_hand = place

    def finish(self, block: int) -> None:
        self._blocks.pop(block, None)


class NodeWatcher(AttemptLog):
    """Also ends all actors when one's node is lost, so that the job starts a new dataset.

    Ray would keep the lost blocks until it has room to restart their actor. On a full cluster that
    is when the others run out of work, and until then no later row could be written.
    """

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._node_of: dict[Any, str] = {}
        threading.Thread(target=self._watch, daemon=True).start()

    def placed(self, actor: Any, node: str) -> None:
        self._node_of[actor] = node

    def has_lost_a_node(self) -> bool:
        import ray

        in_use = set(self._node_of.copy().values())
        return any(node["NodeID"] in in_use and not node["Alive"] for node in ray.nodes())

    def _watch(self) -> None:
        import ray

        while True:
            time.sleep(2)
            if self.has_lost_a_node():
                for actor in self._node_of.copy():
                    ray.kill(actor)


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
