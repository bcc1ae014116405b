"""Which photos a resumed job has done. It is on disk, so memory does not grow with the job."""

import functools
import itertools
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from gla.errors import GlaError
from gla.jobs.earlier_rows import EarlierRow
from gla.jobs.formats import Coco, Format
from gla.jobs.stores import is_url


class Ledger:
    """The file's rows in its order, then one for each photo to do. A path given twice has two."""

    SCHEMA = """
        CREATE TABLE rows (
            id INTEGER PRIMARY KEY, text BLOB, stored_path BLOB, location BLOB, is_stale INTEGER,
            input_number INTEGER
        );
        CREATE INDEX by_path ON rows (stored_path) WHERE input_number IS NULL;
        CREATE INDEX by_location ON rows (location) WHERE input_number IS NULL;
    """

    def __init__(self, database: sqlite3.Connection, done: Iterable[EarlierRow], form: Format):
        self._database, self._format, self._order = database, form, "id"
        self._lock = threading.Lock()  # inputs may be drawn on another thread than results
        self._real_folder = functools.lru_cache(maxsize=64)(os.path.realpath)
        self.done_earlier = self._last_written = 0
        for row in done:
            # Where its path is unknown, a row has the path that it shows. COCO's show none.
            path = row.path or (None if isinstance(form, Coco) else row.stored_path)
            keys = (_bytes(row.text), _bytes(row.stored_path), path and self._location(path))
            self._query("INSERT INTO rows VALUES (NULL, ?, ?, ?, ?, NULL)", *keys, row.is_stale)
            self.done_earlier = self._last_written = self._last_written + 1
        self._numbers, self._new_ids = itertools.count(), itertools.count(self._last_written + 1)

    def remaining(self, paths: Iterable[str]) -> Iterator[str]:
        for path, number in zip(paths, self._numbers, strict=False):
            if (row := self._row_of(path)) is None:
                statement = "INSERT INTO rows (id, input_number) VALUES (?, ?)"
                self._query(statement, next(self._new_ids), number)
                yield path
            else:
                self._query("UPDATE rows SET input_number = ? WHERE id = ?", number, row)

    def add(self, text: str | None) -> None:
        """The row of the next remaining path, if it has one."""
        self._last_written += 1
        self._query(
            "UPDATE rows SET text = ? WHERE id = ?", text and _bytes(text), self._last_written
        )

    def rows(self) -> Iterator[str]:
        with self._lock:
            found = self._database.execute(
                f"SELECT text FROM rows WHERE text NOTNULL ORDER BY {self._order}"
            )
        while True:
            with self._lock:
                row = found.fetchone()
            if row is None:
                return
            yield row[0].decode("utf-8", "surrogatepass")

    def finish(self) -> None:
        """Put a retried or a new photo's row in its place, after those of former inputs."""
        # A run that is stopped leaves a changed photo's old row beside its new one.
        taken = "SELECT text FROM rows WHERE input_number NOTNULL"
        self._query(f"DELETE FROM rows WHERE input_number IS NULL AND text IN ({taken})")
        self.done_earlier -= self._query("SELECT changes()")[0][0]
        if self._query(
            "SELECT 1 FROM (SELECT input_number < lag(input_number) OVER (ORDER BY id) AS back "
            "FROM rows WHERE input_number NOTNULL AND text NOTNULL) WHERE back LIMIT 1"
        ):
            self._order = "input_number, id"

    def _row_of(self, path: str) -> int | None:
        """The id of a row that no other input has taken. Stale ones are deleted on the way."""
        stored_path, location = self._format.stored_path(path), self._location(path)
        for column, key in (("stored_path", _bytes(stored_path)), ("location", location)):
            query = f"SELECT id, location, is_stale FROM rows WHERE {column} = ?"
            while found := self._query(f"{query} AND input_number IS NULL LIMIT 1", key):
                row, other, is_stale = found[0]
                if isinstance(self._format, Coco) and other not in (None, location):
                    raise GlaError(
                        f"{other.decode('utf-8', 'surrogatepass')}, which is done, and {path} "
                        f"would both be image {stored_path}"
                    )
                if not is_stale:
                    return int(row)
                self._query("DELETE FROM rows WHERE id = ?", row)
                self.done_earlier -= 1
        return None

    def _location(self, path: str) -> bytes:
        """The same however the folder is spelt. A link to a photo is a photo of its own."""
        folder, name = os.path.split(path)
        is_local = not is_url(path) and "\0" not in folder
        return _bytes(os.path.join(self._real_folder(folder), name) if is_local else path)

    def _query(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()


def _bytes(text: str) -> bytes:
    """SQLite's text must be UTF-8, which a file's name need not be."""
    return text.encode("utf-8", "surrogatepass")
