"""Where a job's rows go. At every moment a file holds whole rows and at most one torn one."""

import contextlib
import itertools
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from gla.core.outputs import check_output_file, replacing
from gla.core.scratch import scratch_database
from gla.errors import GlaError
from gla.jobs import parquet
from gla.jobs.earlier_rows import EarlierRow, captioned_rows, receipt_for, text_lines
from gla.jobs.formats import Format, Parquet
from gla.jobs.job_file import Job, JobFile, stamp_of
from gla.jobs.ledger import Ledger
from gla.jobs.rows import Record
from gla.jobs.sink import encoded, text_sink, writing
from gla.jobs.stores import is_url


class Output:
    """Stdout, a pipe or a device, none of which can be resumed."""

    can_resume = False  # until rows are being written
    ledger: Ledger | None = None  # of the job that is being resumed

    def __init__(self, path: Path | None, form: Format) -> None:
        self._path, self.format = path, form

    def claimed_for(self, job: Job) -> contextlib.AbstractContextManager[None]:
        """Hold this around `write` and any use of `ledger`."""
        return contextlib.nullcontext()

    def write(self, rows: Iterator[Record]) -> None:
        self._append(self._path, self.format.header, map(self.format.render, rows))

    def _append(
        self, file: Path | None, start: str, texts: Iterator[str | None], after_rows: bool = False
    ) -> None:
        with text_sink(file, "ab") as write:
            write(start)
            try:
                for piece in self.format.pieces(filter(None, texts), after_rows=after_rows):
                    write(piece)
            finally:  # an interrupted run still leaves valid JSON
                write(self.format.footer)


class FileOutput(Output):
    """`_journal` is the file that grows by the row: the output itself, except for Parquet."""

    _path: Path

    def __init__(
        self, path: Path, form: Format, *, resume: bool, inputs: Sequence[object], remedy: str
    ) -> None:
        """`remedy` is the advice for a file that exists. With none, that is resumed or replaced."""
        super().__init__(path, form)
        self._journal = _journal_of(path) if isinstance(form, Parquet) else path
        self._job_file, self._resume = JobFile(path), resume
        self._inputs, self._remedy = inputs, remedy
        self._refuse_to_overwrite()

    @contextlib.contextmanager
    def claimed_for(self, job: Job) -> Iterator[None]:
        with self._job_file.locked(), scratch_database() as database:
            self._refuse_to_overwrite()  # again, since opening the model may have taken minutes
            self._job, self._state = job, {"folder": os.getcwd(), "replaces": stamp_of(self._path)}
            file = self._journal if self._journal.exists() else self._path
            if self._resume and _has_content(file):
                self._job_file.check_same(job)
                self.ledger = Ledger(database, self._done_rows(file, database), self.format)
                if file == self._journal:  # the run that began it knows which file it replaces
                    self._state["replaces"] = self._job_file.state().get("replaces")
            yield

    def write(self, rows: Iterator[Record]) -> None:
        # A job that cannot start leaves the old file as it was.
        rows = itertools.chain(list(itertools.islice(rows, 1)), rows)
        self._rewrite()
        # A new job's record starts only now that the old rows are gone.
        self._job_file.begin_run(None if self.ledger else self._job, self._state)
        self.can_resume = True
        has_rows = self._journal.stat().st_size > len(self.format.header)
        self._append(self._journal, "", map(self._recorded, rows), has_rows)
        if self.ledger:
            self.ledger.finish()
            self._rewrite(self.format.footer)
        if self._journal != self._path:
            self._pack()

    def _recorded(self, row: Record) -> str | None:
        if text := self.format.render(row):
            self._job_file.append(receipt_for(row["path"], text, self.format))
        if self.ledger:
            self.ledger.add(text)
        return text

    def _rewrite(self, footer: str = "") -> None:
        """Make the journal hold just the ledger's rows. It is not touched if it does already."""

        def pieces() -> Iterator[bytes]:
            rows = self.format.pieces(self.ledger.rows() if self.ledger else ())
            return map(encoded, itertools.chain([self.format.header], rows, [footer]))

        with contextlib.suppress(FileNotFoundError), self._journal.open("rb") as old:
            if all(old.read(len(piece)) == piece for piece in pieces()) and not old.read(1):
                return
        with writing(self._path), replacing(self._journal) as file:
            file.writelines(pieces())

    def _pack(self) -> None:
        records = (self.format.parse(text) for _, text, _ in text_lines(self._journal, self.format))
        with writing(self._path), replacing(self._path) as file:
            parquet.pack(records, file, self.format.columns)
            if stamp_of(self._path) not in (None, self._state["replaces"]):
                raise GlaError(f"another file was saved as {self._path} meanwhile; move it")
        self._journal.unlink()

    def _done_rows(self, file: Path, database: sqlite3.Connection) -> Iterator[EarlierRow]:
        if file == self._journal:
            lines = text_lines(file, self.format)
        else:
            records = enumerate(parquet.unpack(file), 1)
            lines = ((number, json.dumps(record, default=str), True) for number, record in records)
        folder = self._job_file.state().get("folder", ".")
        # A folder that is gone was moved, and its relative paths with it.
        ran_elsewhere = os.path.isdir(folder) and not os.path.samefile(folder, ".")
        for row in captioned_rows(file, lines, self.format, self._job_file, database):
            path = row.path or row.stored_path
            if ran_elsewhere and not (os.path.isabs(path) or is_url(path)):
                raise GlaError(f"cannot resume {file} from this folder: it last ran in {folder}")
            yield row

    def _refuse_to_overwrite(self) -> None:
        if self._journal != self._path and self._journal.exists() and not self._job_file.job():
            raise GlaError(f"{self._journal} is in the way, and no job wrote it; move it")
        for file in (self._path, self._journal):
            check_output_file(file, force=True, inputs=self._inputs)
            if self._remedy and _has_content(file):
                raise GlaError(f"{file} already exists; {self._remedy}")


def earlier_job(output: Path) -> Job | None:
    """The one that wrote the rows which --resume would keep."""
    has_rows = _has_content(output) or _has_content(_journal_of(output))
    return JobFile(output).job() if has_rows else None


def _journal_of(parquet_file: Path) -> Path:
    return Path(f"{parquet_file.resolve()}.partial")


def _has_content(file: Path) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) > 0
