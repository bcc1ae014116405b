"""The paths of a job, as a stream."""

import itertools
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from gla.core.files import read_path_list
from gla.errors import GlaError
from gla.jobs.stores import find_objects, is_url
from gla.photos.finding import Skipped, find_photos


class Inputs:
    """The photos of each argument, then each line of the list. Only arguments are walked."""

    def __init__(self, arguments: Sequence[str], path_list: Path | None) -> None:
        self._arguments, self._list = arguments, path_list
        self.skipped = Skipped()
        # A pipe may stay open for as long as its writer likes, so it cannot be counted first.
        self.is_piped = path_list is not None and (
            str(path_list) == "-" or not os.path.isfile(path_list)
        )

    def paths(self) -> Iterator[str]:
        """Raises now if there is none."""
        paths = self._find()
        if (first := next(paths, None)) is not None:
            return itertools.chain([first], paths)
        places = list(self._arguments)
        if self._list:
            places.append("stdin" if str(self._list) == "-" else str(self._list))
        skipped = f" (skipped {self.skipped})" if self.skipped else ""
        raise GlaError(f"found no photo in {', '.join(places)}{skipped}")

    def _find(self) -> Iterator[str]:
        for argument in self._arguments:
            if is_url(argument):
                yield from find_objects(argument, self.skipped, ())
            else:
                yield from map(str, find_photos([Path(argument)], self.skipped))
        if self._list:
            for line in read_path_list(self._list, GlaError):
                yield line if is_url(line) else str(Path(line))


def spooled(paths: Iterable[str]) -> tuple[int, Iterator[str]]:
    """Run through `paths` now, and give their number and a replay, by way of a temporary file."""
    file, count = tempfile.TemporaryFile(), 0  # noqa: SIM115
    try:
        for path in paths:
            pickle.dump(path, file)
            count += 1
        file.seek(0)
    except OSError as error:
        raise GlaError(
            f"cannot keep the list of photos in {tempfile.gettempdir()}: {error.strerror}; "
            "set TMPDIR to a folder with room"
        ) from error
    return count, _replay(file, count)


def _replay(file: IO[bytes], count: int) -> Iterator[str]:
    with file:
        for _ in range(count):
            yield pickle.load(file)
