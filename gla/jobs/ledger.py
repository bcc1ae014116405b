"""Which photos a resumed job has done. It is on disk, so memory does not grow with the job."""

import itertools
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gla.errors import GlaError
from gla.jobs.rows import Row, record_of, row_of


class Ledger:
    """One entry for each row of the file, in the file's order. A path given twice has two."""

    SCHEMA = """
        CREATE TABLE entries (id INTEGER PRIMARY KEY, key BLOB, record TEXT, input_number INTEGER);
        CREATE INDEX unclaimed ON entries (key) WHERE input_number IS NULL;
        CREATE TABLE sources (key BLOB PRIMARY KEY, path BLOB) WITHOUT ROWID;
    """

    def __init__(
        self,
        database: sqlite3.Connection,
        done: Iterable[Row],
        stored_path: Callable[[str], str],
        sources: Iterable[str],
    ) -> None:
        """`sources` are the paths of the rows, if those hold only ids."""
        self._database, self._stored_path, self._folder = database, stored_path, os.getcwd()
        self._lock = threading.Lock()  # inputs may be drawn on another thread than results
        entries = ((self._key(row[0]), json.dumps(record_of(*row))) for row in done)
        inserted = database.executemany("INSERT INTO entries (key, record) VALUES (?, ?)", entries)
        self.done_earlier = self._written = max(inserted.rowcount, 0)
        self._numbers = itertools.count()
        pairs = ((self._key(path), os.fsencode(path)) for path in sources)
        database.executemany("INSERT OR REPLACE INTO sources VALUES (?, ?)", pairs)

    def remaining(self, paths: Iterable[str]) -> Iterator[str]:
        for path, number in zip(paths, self._numbers, strict=False):
            is_done = self._change(
                "UPDATE entries SET input_number = ? WHERE id = "
                "(SELECT min(id) FROM entries WHERE key = ? AND input_number IS NULL)",
                number,
                self._key(path),
            )
            if is_done:
                self._check_source(path)
            else:
                self._change("INSERT INTO entries (input_number) VALUES (?)", number)
                yield path

    def add(self, row: Row) -> None:
        """The result of the next remaining path."""
        self._written += 1
        record = json.dumps(record_of(*row))
        self._change("UPDATE entries SET record = ? WHERE id = ?", record, self._written)

    def in_file_order(self) -> Iterator[Row]:
        return self._rows("id")

    def in_input_order(self) -> Iterator[Row]:
        """Rows of photos that are no longer among the inputs come first."""
        return self._rows("input_number, id")

    def is_out_of_order(self) -> bool:
        steps_back = self._database.execute(
            "SELECT 1 FROM (SELECT input_number < lag(input_number) OVER (ORDER BY id) AS back "
            "FROM entries WHERE input_number IS NOT NULL) WHERE back"
        )
        return steps_back.fetchone() is not None

    def _check_source(self, path: str) -> None:
        with self._lock:
            query = "SELECT path FROM sources WHERE key = ?"
            found = self._database.execute(query, (self._key(path),)).fetchone()
        if found and os.path.realpath(source := os.fsdecode(found[0])) != os.path.realpath(path):
            raise GlaError(
                f"{source}, which is done, and {path} would both be image {self._stored_path(path)}"
            )

    def _rows(self, order: str) -> Iterator[Row]:
        query = f"SELECT record FROM entries WHERE record IS NOT NULL ORDER BY {order}"
        with self._lock:
            cursor = self._database.execute(query)
        while True:
            with self._lock:
                found = cursor.fetchone()
            if found is None:
                return
            yield row_of(json.loads(found[0]))

    def _change(self, statement: str, *values: Any) -> bool:
        with self._lock:
            return self._database.execute(statement, values).rowcount > 0

    def _key(self, path: str) -> bytes:
        """The same for a relative path and its absolute form."""
        relative = self._stored_path(path).removeprefix(self._folder + os.sep)
        return self._stored_path(relative).encode("utf-8", "surrogateescape")
