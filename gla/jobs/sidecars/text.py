"""A caption in a text file.

Plain text has no room to say who wrote it, so the microseconds of the file's modification time are
a checksum of its text. Any edit makes the file a person's.
"""

import contextlib
import os
import time
import zlib
from pathlib import Path
from typing import BinaryIO

from gla.jobs.rows import Record
from gla.photos.finding import find_sidecars, sidecar_stems

_MAX_BYTES = 2**16  # a longer file is no caption of gla's


class TextSidecar:
    is_changed = False  # it takes nothing from the photo

    @staticmethod
    def path_of(photo: Path) -> Path:
        """Of several, the one that gla-train reads."""
        new = photo.with_name(f"{sidecar_stems(photo)[-1]}.txt")
        return next(find_sidecars(photo, ".txt"), new)

    def __init__(self, photo: Path, path: Path) -> None:
        self._is_empty, self._is_own = not os.path.lexists(path), False
        if path.is_file() and (status := path.stat()).st_size <= _MAX_BYTES:
            with contextlib.suppress(PermissionError):
                data = path.read_bytes()
                self._is_empty = not data.decode("utf-8-sig", "replace").strip()
                self._is_own = status.st_mtime_ns // 1000 % 10**6 == _checksum(data)

    def wants_caption(self, *, force: bool) -> bool:
        return force if self._is_own else self._is_empty

    def add(self, row: Record) -> None:
        self._data = f"{row['caption']}\n".encode()

    def save(self, file: BinaryIO) -> None:
        file.write(self._data)
        file.flush()
        nanoseconds = (int(time.time()) - 1) * 10**9 + _checksum(self._data) * 1000
        with contextlib.suppress(OSError):  # then it counts as a person's
            os.utime(file.fileno(), ns=(nanoseconds, nanoseconds))


def _checksum(data: bytes) -> int:
    return 1 + zlib.crc32(data) % 999_999  # never 0, as on a file system of whole seconds
