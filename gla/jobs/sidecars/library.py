"""Captions in files beside the photos, where trainers and photo managers look for them."""

import contextlib
import errno
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gla.core.files import write_atomically
from gla.jobs.rows import Outcome, Row
from gla.jobs.sidecars import xmp
from gla.jobs.sink import writing

KINDS = ("txt", "xmp")
_LONGEST_CAPTION_FILE = 2**16


class Sidecars:
    SCHEMA = "CREATE TABLE claims (sidecar BLOB PRIMARY KEY, photo BLOB) WITHOUT ROWID"

    def __init__(
        self, kind: str, claims: sqlite3.Connection, fail: Callable[[str], None], *, force: bool
    ) -> None:
        """`fail` is told of each photo that can have no sidecar."""
        self._kind, self._claims, self._fail, self._force = kind, claims, fail, force
        self._left_alone = 0

    def summary(self) -> str:
        if not self._left_alone:
            return ""
        not_own = ", which gla did not write or which was edited" * self._force
        return f"{self._left_alone:,} had a sidecar{not_own}"

    def remaining(self, photos: Iterable[str]) -> Iterator[str]:
        """Those that need a caption. One that is given twice comes once."""
        for photo in photos:
            sidecar = self._sidecar_of(photo)
            if not os.path.isfile(photo):
                self._fail(f"{photo}: no such local file, so it can have no sidecar")
            elif sidecar == photo:
                self._fail(f"{photo}: its sidecar would be the photo itself; rename it")
            elif rival := self._claim(sidecar, photo):
                if rival != os.path.basename(photo):
                    self._fail(f"{photo}: it would share {sidecar} with {rival}; rename one")
            elif self._may_write(sidecar):
                yield photo
            else:
                self._left_alone += 1

    def written(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A photo whose sidecar cannot be written fails alone, unless the disk is full."""
        for photo, outcome in rows:
            sidecar, cause = self._sidecar_of(photo), None
            with writing(sidecar):
                try:
                    if not outcome.error:
                        self._write(Path(sidecar), outcome)
                except ValueError as error:
                    cause = f"{sidecar} is left as it is, since {error}"
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                        raise
                    cause = f"cannot write {sidecar}: {error.strerror}"
            yield photo, Outcome(error=f"{photo}: {cause}") if cause else outcome

    def _sidecar_of(self, photo: str) -> str:
        return f"{photo}.xmp" if self._kind == "xmp" else f"{os.path.splitext(photo)[0]}.txt"

    def _claim(self, sidecar: str, photo: str) -> str | None:
        """The name of the photo that has it already, if one does."""
        folder, name = os.path.split(sidecar)
        key = os.fsencode(os.path.join(os.path.realpath(folder), name))
        for (rival,) in self._claims.execute("SELECT photo FROM claims WHERE sidecar = ?", (key,)):
            return os.fsdecode(rival)
        own_name = os.fsencode(os.path.basename(photo))
        self._claims.execute("INSERT INTO claims VALUES (?, ?)", (key, own_name))
        return None

    def _may_write(self, sidecar: str | Path) -> bool:
        if not os.path.lexists(sidecar):
            return True
        is_replaceable = self._force and os.path.isfile(sidecar)
        return is_replaceable and (self._kind == "xmp" or _is_stamped(Path(sidecar)))

    def _write(self, sidecar: Path, outcome: Outcome) -> None:
        if not self._may_write(sidecar):
            raise ValueError("it was saved while the photo was being captioned")
        if (exists := sidecar.exists()) and not os.access(sidecar, os.W_OK):
            raise ValueError("it is read-only")
        if self._kind == "xmp":
            assert outcome.details
            labels = dict.fromkeys(found["label"] for found in outcome.details["objects"])
            old = sidecar.read_bytes() if exists else b""
            data = xmp.with_fields(old or xmp.EMPTY, outcome.text, list(labels))
            write_atomically(sidecar.resolve(), data)
        else:
            write_atomically(sidecar.resolve(), data := f"{outcome.text}\n".encode())
            _stamp(sidecar, data)


def _stamp(path: Path, data: bytes) -> None:
    """Plain text has no room to say who wrote it, so its time's microseconds become a checksum."""
    nanoseconds = (int(time.time()) - 1) * 10**9 + _microseconds_of(data) * 1000
    with contextlib.suppress(OSError):  # then it counts as the user's
        os.utime(path, ns=(nanoseconds, nanoseconds))


def _is_stamped(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        microseconds = os.fstat(file.fileno()).st_mtime_ns // 1000 % 10**6
        return microseconds == _microseconds_of(file.read(_LONGEST_CAPTION_FILE))
    return False


def _microseconds_of(data: bytes) -> int:
    return 1 + zlib.crc32(data) % 999_999  # never 0, as on a file system of whole seconds
