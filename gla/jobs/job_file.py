"""The hidden file beside an output: it says which job wrote that, and is locked while one does.

It has one JSON value a line, and only grows. The first is the job. A later object gives the folder
that the job was resumed in, and a string the path of a row that holds only an id.
"""

import contextlib
import fcntl
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from gla.core.search import SearchOptions
from gla.errors import GlaError
from gla.jobs.sink import writing
from gla.version import VERSION

log = logging.getLogger("gla")
_FLAG_OF = {"beam_size": "--beam", "banned_words": "--ban"}


class Job(NamedTuple):
    """What decides a file's rows. Device, batch size and threads can move only near-ties."""

    bundle: str  # its fingerprint
    search: SearchOptions
    format: str
    details: bool = False
    # For finding a shipped model's bundle again. They are not compared.
    model: str | None = None
    precision: str | None = None
    release: str = VERSION


class JobFile:
    def __init__(self, output: Path, name: Path) -> None:
        self._path, self._name = output.with_name(f".{output.name}.job"), name
        self._is_kept = True

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with writing(self._name):
                try:
                    self._file = stack.enter_context(self._path.open("a+b", buffering=0))
                except OSError as error:
                    if not os.access(self._name, os.W_OK):
                        raise
                    log.warning("--resume will not work: %s: %s", self._path, error.strerror)
                    self._is_kept = False
            if self._is_kept:
                self._lock(self._file.fileno())
                stack.callback(self._remove_if_empty)
            yield

    def record(self, job: Job) -> None:
        if self._is_kept:
            with writing(self._path):  # in place, or the lock would be lost
                self._file.truncate(0)
            self._append(job._asdict() | {"search": asdict(job.search), "folder": os.getcwd()})

    def record_folder(self) -> None:
        if self._folder() != os.getcwd():
            self._append({"folder": os.getcwd()})

    def record_path(self, path: str) -> None:
        self._append(path)

    def job(self) -> Job | None:
        saved: Any = next(self._values(), None)
        try:
            # The first release kept only the beam, and had none of the other flags.
            search = saved["search"] if "search" in saved else {"beam_size": saved["beam"]}
            fields = {name: saved[name] for name in Job._fields if name in saved}
            fields["search"] = SearchOptions(**search)
            return Job(**fields)
        except (GlaError, KeyError, TypeError):
            return None

    def paths(self) -> Iterator[str]:
        return (value for value in self._values() if isinstance(value, str))

    def check_same(self, job: Job) -> str | None:
        """Refuse another job's file. Returns the folder that it last ran in, if that is another."""
        if (before := self.job()) is None:
            raise GlaError(
                f"cannot resume {self._name}: {self._path.name}, which says what wrote it, is not "
                "beside it; bring that back, or name another file"
            )
        if difference := next(_differences(before, job), None):
            raise GlaError(
                f"cannot resume {self._name}: it was started {difference}; do the same, or pass "
                "--force to start again"
            )
        folder = self._folder()
        # A folder that is gone was moved, and its relative paths with it.
        return folder if os.path.isdir(folder) and not os.path.samefile(folder, ".") else None

    def _folder(self) -> str:
        folders = [value.get("folder") for value in self._values() if isinstance(value, dict)]
        return str(folders[-1])

    def _values(self) -> Iterator[Any]:
        if self._path.is_file():
            with self._path.open("rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError):  # torn by a kill or a full disk
                        yield json.loads(line)

    def _append(self, value: object) -> None:
        if not self._is_kept:
            return
        with writing(self._path):
            end = self._file.seek(0, os.SEEK_END)
            is_torn = end and os.pread(self._file.fileno(), 1, end - 1) != b"\n"
            data = b"\n" * bool(is_torn) + json.dumps(value).encode() + b"\n"
            while data:
                data = data[self._file.write(data) :]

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


def _differences(before: Job, now: Job) -> Iterator[str]:
    """How the earlier job was started, in the command's words."""
    if before.bundle != now.bundle:
        shipped = f"with --model {before.model} --precision {before.precision}"
        is_other = (before.model, before.precision) != (now.model, now.precision)
        yield shipped if before.model and is_other else "with another bundle"
    for name, value in vars(before.search).items():
        if value != getattr(now.search, name):
            flag = _FLAG_OF.get(name, "--" + name.replace("_", "-"))
            values = value if isinstance(value, tuple) else [value] * (value not in (None, ""))
            yield (
                "with " + " ".join(f"{flag} {v!r}" for v in values) if values else f"without {flag}"
            )
    if before.format != now.format:
        yield f"with --format {before.format}"
    if before.details != now.details:
        yield "with --details" if before.details else "without --details"
