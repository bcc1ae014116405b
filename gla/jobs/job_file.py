"""The hidden file beside an output, which says what job wrote it and what rows that wrote.

It has one JSON value a line, and only grows. The first is the job, and later objects update its
state. An array is a `Receipt`. Version 1 had none of those, but for COCO a string for each path.
"""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from gla.core.files import MAX_LINE
from gla.core.search import SearchOptions
from gla.errors import GlaError
from gla.jobs.sink import writing
from gla.version import VERSION

log = logging.getLogger("gla")
_FORMAT_VERSION = 2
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


class Receipt(NamedTuple):
    """Of one row. It tells a row as gla wrote it from one that is edited, torn or out of date."""

    path: str
    stamp: str | None = None  # the photo's
    checksum: str | None = None  # of the row's fields
    start: str = ""  # of the row's text
    size: int = 0  # of the row, in bytes


def stamp_of(path: str | Path) -> str | None:
    """Changes when the file does. None if there is no such file."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return f"{status.st_size}@{status.st_mtime_ns}"
    return None


def cannot_resume(file: Path, cause: str, remedy: str = "") -> GlaError:
    remedies = f"{remedy}, or pass" if remedy else "pass"
    return GlaError(f"cannot resume {file}: {cause}; {remedies} --force to start again")


class JobFile:
    def __init__(self, output: Path) -> None:
        target = output.resolve()
        self._path, self._output = target.parent / f".{target.name}.job", output
        self._can_record = os.access(self._path.parent, os.W_OK)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this while recording, to keep a second run away."""
        from filelock import FileLock, Timeout  # it imports asyncio, which is slow

        lock = self._path.with_suffix(".lock")
        with contextlib.ExitStack() as stack:
            if self._can_record:
                try:
                    stack.enter_context(FileLock(lock, timeout=0))
                    stack.callback(lock.unlink, missing_ok=True)
                except Timeout:
                    raise GlaError(f"another gla-caption is writing {self._output}") from None
                except (OSError, NotImplementedError) as error:  # a file system with no locks
                    log.warning("cannot lock %s against a second run: %s", self._output, error)
            elif self._output.exists():
                log.warning("--resume will not work, since %s is read-only", self._path.parent)
            yield

    def begin_run(self, new_job: Job | None, state: dict[str, Any]) -> None:
        """A new job's record replaces the old one, and a resumed job's grows."""
        if new_job:
            search = asdict(new_job.search)
            state = new_job._asdict() | {"search": search, "version": _FORMAT_VERSION} | state
        self.append(state, "w+b" if new_job else "a+b")

    def append(self, value: Receipt | dict[str, Any], mode: str = "a+b") -> None:
        if self._can_record:
            with writing(self._output), self._path.open(mode) as file:
                end = file.seek(0, os.SEEK_END)
                is_torn = end > 0 and os.pread(file.fileno(), 1, end - 1) != b"\n"
                file.write(b"\n" * is_torn + json.dumps(value).encode() + b"\n")

    def job(self) -> Job | None:
        saved: Any = next(self._values(b"{"), None)
        try:
            # The first release kept only the beam, and had none of the other flags.
            search = saved["search"] if "search" in saved else {"beam_size": saved["beam"]}
            fields = {name: saved[name] for name in Job._fields if name in saved}
            fields["search"] = SearchOptions(**search)
            return Job(**fields)
        except (GlaError, KeyError, TypeError):
            return None

    def state(self) -> dict[str, Any]:
        """`folder` is where the job last ran, and `replaces` the stamp of a Parquet file then."""
        return {name: value for update in self._values(b"{") for name, value in update.items()}

    def receipts(self) -> Iterator[Receipt]:
        for value in self._values(b"[", b'"'):
            yield Receipt(value) if isinstance(value, str) else Receipt(*value)

    def check_same(self, job: Job) -> None:
        if (before := self.job()) is None:
            cause = f"{self._path.name}, which says what wrote it, is not beside it"
            raise cannot_resume(self._output, cause, "bring that back, name another file")
        if difference := _difference(before, job):
            raise cannot_resume(self._output, f"it was started {difference}", "do the same")

    def _values(self, *starts: bytes) -> Iterator[Any]:
        if self._path.is_file():
            with self._path.open("rb") as file:
                for line in iter(lambda: file.readline(MAX_LINE), b""):
                    if line.startswith(starts):
                        with contextlib.suppress(ValueError):  # torn by a kill or a full disk
                            yield json.loads(line)


def _difference(before: Job, now: Job) -> str | None:
    """How the earlier job was started, in the command's words, if this one differs."""
    if before.bundle != now.bundle:
        shipped = f"with --model {before.model} --precision {before.precision}"
        is_other = (before.model, before.precision) != (now.model, now.precision)
        return shipped if before.model and is_other else "with another bundle"
    if before.format != now.format:
        return f"with --format {before.format}"
    if before.details != now.details:
        return "with --details" if before.details else "without --details"
    for name, value in vars(before.search).items():
        if value != getattr(now.search, name):
            flag = _FLAG_OF.get(name, "--" + name.replace("_", "-"))
            given = " ".join(f"{flag} {v!r}" for v in (value if type(value) is tuple else [value]))
            return f"without {flag}" if value in (None, "", ()) else f"with {given}"
    return None
