"""The hidden file beside an output: it says which job wrote that, and is locked while one does."""

import contextlib
import fcntl
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gla.core.files import read_json
from gla.errors import GlaError
from gla.jobs.sink import writing

log = logging.getLogger("gla")


class Job(NamedTuple):
    """What decides a file's rows. Device, batch size and threads can move only near-ties."""

    bundle: str  # its fingerprint
    beam: int
    format: str


class JobFile:
    def __init__(self, output: Path, name: Path) -> None:
        self._path, self._name = output.with_name(f".{output.name}.job"), name
        self._is_kept = True

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with writing(self._name):
                try:
                    file = stack.enter_context(self._path.open("ab"))
                except OSError as error:
                    if not os.access(self._name, os.W_OK):
                        raise
                    log.warning("--resume will not work: %s: %s", self._path, error.strerror)
                    self._is_kept = False
            if self._is_kept:
                self._lock(file.fileno())
                stack.callback(self._remove_if_empty)
            yield

    def record(self, job: Job) -> None:
        if self._is_kept:
            with writing(self._path):  # in place, or the lock would be lost
                self._path.write_text(json.dumps({**job._asdict(), "folder": os.getcwd()}) + "\n")

    def check_same(self, job: Job) -> str | None:
        """Refuse another job's file. Returns the folder that it ran in, if that is another."""
        is_there = self._path.is_file() and self._path.stat().st_size
        saved = read_json(self._path, GlaError) if is_there else None
        if not isinstance(saved, dict):
            raise GlaError(
                f"cannot resume {self._name}: {self._path.name}, which says what wrote it, is not "
                "beside it; bring that back, or pass --force to start again"
            )
        for option, value in job._asdict().items():
            if (before := saved.get(option)) != value:
                other = "another bundle" if option == "bundle" else f"--{option} {before}"
                raise GlaError(
                    f"cannot resume {self._name}: it was started with {other}; use that, or pass "
                    "--force to start again"
                )
        folder = str(saved.get("folder"))
        # A folder that is gone was moved, and its relative paths with it.
        return folder if os.path.isdir(folder) and not os.path.samefile(folder, ".") else None

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GlaError(f"another gla-caption is writing {self._name}") from None
        except OSError as error:  # some cluster file systems have no locks
            log.warning("cannot lock %s against a second run: %s", self._name, error.strerror)

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            if not self._path.stat().st_size:
                self._path.unlink()
