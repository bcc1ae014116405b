"""Which photos a resumed job has done. It is on disk, so memory does not grow with the job."""

import functools
import itertools
import os
import sqlite3
from collections.abc import Iterable, Iterator

from gla.core.scratch import as_blob, from_blob
from gla.errors import GlaError
from gla.jobs.earlier_rows import EarlierRow
from gla.jobs.formats import Coco, Format
from gla.jobs.stores import is_url

_SCHEMA = """
    CREATE TABLE rows (
        id INTEGER PRIMARY KEY AUTOINCREMENT, text, stored_path, location, is_stale, input_number
    );
    CREATE INDEX by_path ON rows (stored_path) WHERE input_number IS NULL;
    CREATE INDEX by_location ON rows (location) WHERE input_number IS NULL;
"""


class Ledger:
    """The file's rows in its order, then one for each photo to do. A path given twice has two."""

    def __init__(self, database: sqlite3.Connection, done: Iterable[EarlierRow], form: Format):
        database.executescript(_SCHEMA)
        self._sql, self._format, self._order = database.execute, form, "id"
        self._real_folder = functools.lru_cache(maxsize=64)(os.path.realpath)
        for row in done:
            # Where its path is unknown, a row has the path that it shows. COCO's show none.
            path = row.path or (None if isinstance(form, Coco) else row.stored_path)
            keys = (as_blob(row.text), as_blob(row.stored_path), path and self._location(path))
            self._sql("INSERT INTO rows VALUES (NULL, ?, ?, ?, ?, NULL)", (*keys, row.is_stale))
        self._input_numbers, self._new_ids = itertools.count(), itertools.count(self._count() + 1)

    def remaining(self, paths: Iterable[str]) -> Iterator[str]:
        for path, number in zip(paths, self._input_numbers, strict=False):
            if row := self._row_of(path):
                self._sql("UPDATE rows SET input_number = ? WHERE id = ?", (number, row))
            else:
                self._sql("INSERT INTO rows (input_number) VALUES (?)", (number,))
                yield path

    def add(self, text: str | None) -> None:
        """The row of the next remaining path, if it has one."""
        values = (text and as_blob(text), next(self._new_ids))
        self._sql("UPDATE rows SET text = ? WHERE id = ?", values)

    def rows(self) -> Iterator[str]:
        found = self._sql(f"SELECT text FROM rows WHERE text NOTNULL ORDER BY {self._order}")
        return (from_blob(text) for (text,) in found)

    def finish(self) -> None:
        """Put a retried or a new photo's row in its place, after those of former inputs."""
        # A run that is stopped leaves a changed photo's old row beside its new one.
        taken = "SELECT text FROM rows WHERE input_number NOTNULL"
        self._sql(f"DELETE FROM rows WHERE input_number IS NULL AND text IN ({taken})")
        numbers = self._sql("SELECT input_number FROM rows WHERE text NOTNULL ORDER BY id")
        if any(a > b for a, b in itertools.pairwise(n for (n,) in numbers if n is not None)):
            self._order = "input_number, id"
        self.done_earlier = self._count()

    def _count(self) -> int:
        """Of the earlier rows that are left."""
        return int(self._sql("SELECT count(stored_path) FROM rows").fetchone()[0])

    def _row_of(self, path: str) -> int | None:
        """The id of a row that no other input has taken. Stale ones are deleted on the way."""
        stored_path, location = self._format.stored_path(path), self._location(path)
        for column, key in (("stored_path", as_blob(stored_path)), ("location", location)):
            query = f"SELECT id, location, is_stale FROM rows WHERE {column} = ?"
            while found := self._sql(f"{query} AND input_number IS NULL", (key,)).fetchone():
                row, other, is_stale = found
                if isinstance(self._format, Coco) and other not in (None, location):
                    both = f"{from_blob(other)}, which is done, and {path}"
                    raise GlaError(f"{both} would both be image {stored_path}")
                if not is_stale:
                    return int(row)
                self._sql("DELETE FROM rows WHERE id = ?", (row,))
        return None

    def _location(self, path: str) -> bytes:
        """The same however the folder is spelt. A link to a photo is a photo of its own."""
        folder, name = os.path.split(path)
        is_local = not is_url(path) and "\0" not in folder
        return as_blob(os.path.join(self._real_folder(folder), name) if is_local else path)
