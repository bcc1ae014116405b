"""The paths of a job, as a stream."""

import contextlib
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from gla.core.files import read_path_list
from gla.core.scratch import scratch_database
from gla.errors import GlaError
from gla.jobs.stores import find_objects, is_url
from gla.photos.finding import Skipped, find_photos

# Each group is captioned to its end before the next is read, so that a program which writes one
# path to a pipe gets its answer without waiting for a batch to fill.
PathGroups: TypeAlias = Iterator[Iterator[str]]
# Takes a name for a photo, or gives the photo that has it already.
Claim: TypeAlias = Callable[[str | Path, str], str | None]
_PAUSE_SECONDS = 0.02  # of silence on a pipe, which end a group
_PATHS_READ_AHEAD = 1024


class Inputs:
    """The photos of each argument, then each line of the list. Only arguments are walked."""

    def __init__(
        self, arguments: Sequence[str], path_list: Path | None, exclude: Sequence[str]
    ) -> None:
        self._arguments, self._list, self._exclude = arguments, path_list, exclude
        self.skipped = Skipped()
        # A pipe may stay open for as long as its writer likes, so it cannot be counted first.
        self.is_piped = path_list is not None and (
            str(path_list) == "-" or not os.path.isfile(path_list)
        )

    def groups(self) -> PathGroups:
        """Only one, unless the list is on a pipe. Raises now if there is no photo."""
        groups: PathGroups
        if self.is_piped:
            groups = itertools.chain([self._found()], _as_they_arrive(self._listed()))
        else:
            groups = iter([itertools.chain(self._found(), self._listed())])
        for group in groups:
            for first in group:
                return itertools.chain([itertools.chain([first], group)], groups)
        places = list(self._arguments)
        if self._list:
            places.append("stdin" if str(self._list) == "-" else str(self._list))
        skipped = f" (skipped {self.skipped})" if self.skipped else ""
        raise GlaError(f"found no photo in {', '.join(places)}{skipped}")

    def _found(self) -> Iterator[str]:
        for argument in self._arguments:
            if is_url(argument):
                yield from find_objects(argument, self.skipped, self._exclude)
            else:
                yield from map(str, find_photos([Path(argument)], self.skipped, self._exclude))

    def _listed(self) -> Iterator[str]:
        if self._list:
            for line in read_path_list(self._list, GlaError):
                yield line if is_url(line) else str(Path(line))


def _as_they_arrive(paths: Iterator[str]) -> PathGroups:
    arrived: queue.Queue[str | Exception | None] = queue.Queue(_PATHS_READ_AHEAD)
    has_ended = False

    def read() -> None:
        try:
            for path in paths:
                arrived.put(path)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    def group() -> Iterator[str]:
        nonlocal has_ended
        item = arrived.get()
        while isinstance(item, str):
            yield item
            try:
                item = arrived.get(timeout=_PAUSE_SECONDS)
            except queue.Empty:
                return
        has_ended = True
        if item:
            raise item

    threading.Thread(target=read, name="gla-paths", daemon=True).start()
    while not has_ended:
        yield group()


@contextlib.contextmanager
def spooled(groups: PathGroups) -> Iterator[tuple[int, PathGroups]]:
    """Run through the paths now, and give their number and a replay from the disk."""
    with scratch_database("CREATE TABLE paths (path BLOB)") as database:
        paths = ((os.fsencode(path),) for group in groups for path in group)
        count = database.executemany("INSERT INTO paths VALUES (?)", paths).rowcount
        replay = database.execute("SELECT path FROM paths ORDER BY rowid")
        yield count, iter([(os.fsdecode(path) for (path,) in replay)])


@contextlib.contextmanager
def claims() -> Iterator[Claim]:
    """For names that two photos must not share, such as a sidecar's or a COCO id."""

    def claim(name: str | Path, photo: str) -> str | None:
        key = os.fsencode(name)
        for (other,) in database.execute("SELECT photo FROM claims WHERE name = ?", (key,)):
            return os.fsdecode(other)
        database.execute("INSERT INTO claims VALUES (?, ?)", (key, os.fsencode(photo)))
        return None

    with scratch_database("CREATE TABLE claims (name PRIMARY KEY, photo)") as database:
        yield claim
