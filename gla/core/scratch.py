"""A database for what must be remembered of each photo, so that memory does not grow."""

import contextlib
import sqlite3
from collections.abc import Iterator

from gla.errors import GlaError

_CACHE_KIB = 512  # what does not fit goes to a file under TMPDIR


@contextlib.contextmanager
def scratch_database(schema: str = "") -> Iterator[sqlite3.Connection]:
    """SQLite unlinks a nameless database as it opens it, so even a kill leaves nothing."""
    try:
        with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(
                f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}; {schema}"
            )
            yield database
    except sqlite3.OperationalError as error:
        raise GlaError(
            f"cannot keep an index of the photos: {error}; set TMPDIR to a folder with room"
        ) from error


def as_blob(text: str) -> bytes:
    """SQLite's text must be UTF-8, which a file's name need not be. These sort as the texts do."""
    return text.encode("utf-8", "surrogatepass")


def from_blob(blob: bytes) -> str:
    return blob.decode("utf-8", "surrogatepass")
