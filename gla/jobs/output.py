"""Where a job's rows go. At every moment a file holds whole rows and at most one torn one."""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gla.core.outputs import check_output_file, replacing
from gla.core.scratch import scratch_database
from gla.errors import GlaError
from gla.jobs import parquet
from gla.jobs.earlier_rows import EarlierRow, EarlierRows, parquet_lines, receipt_for, text_lines
from gla.jobs.formats import Format, Parquet
from gla.jobs.job_file import Job, JobFile, stamp_of
from gla.jobs.ledger import Ledger
from gla.jobs.rows import Record
from gla.jobs.sink import encoded, text_sink, writing
from gla.jobs.stores import is_url


class Output:
    """Stdout, a pipe or a device, none of which can be resumed."""

    can_resume = False

    def __init__(self, path: Path | None, form: Format) -> None:
        self._path, self._format = path, form

    @contextlib.contextmanager
    def claimed_for(self, job: Job) -> Iterator[None]:
        """Hold this around `remaining` and `write`."""
        yield

    def earlier_job(self) -> Job | None:
        """The one that is to be resumed."""
        return None

    def remaining(self, paths: Iterator[str]) -> Iterator[str]:
        return paths

    def summary(self) -> str:
        return ""

    def write(self, rows: Iterator[Record]) -> None:
        with text_sink(self._path) as write:
            write(self._format.header)
            self._write_rows(write, rows)

    def _write_rows(
        self, write: Callable[[str], None], rows: Iterator[Record], *, after_rows: bool = False
    ) -> None:
        try:
            texts = filter(None, map(self._text_of, rows))
            for piece in self._format.pieces(texts, after_rows=after_rows):
                write(piece)
        finally:  # an interrupted run still leaves valid JSON
            write(self._format.footer)

    def _text_of(self, row: Record) -> str | None:
        return self._format.render(row)


class FileOutput(Output):
    """`_journal` is the file that grows by the row: the output itself, except for Parquet."""

    _path: Path

    def __init__(
        self, path: Path, form: Format, *, resume: bool, inputs: Sequence[object], remedy: str
    ) -> None:
        """`remedy` is the advice for a file that exists. With none, that is resumed or replaced."""
        super().__init__(path, form)
        self._journal = Path(f"{path.resolve()}.partial") if isinstance(form, Parquet) else path
        self._job_file, self._resume = JobFile(path), resume
        self._inputs, self._remedy = inputs, remedy
        self._ledger: Ledger | None = None
        self._refuse_to_overwrite()

    @contextlib.contextmanager
    def claimed_for(self, job: Job) -> Iterator[None]:
        with self._job_file.locked(), contextlib.ExitStack() as stack:
            self._refuse_to_overwrite()  # again, since opening the model may have taken minutes
            self._job, self._state = job, {"folder": os.getcwd(), "replaces": stamp_of(self._path)}
            if file := self._file_to_resume():
                self._job_file.check_same(job)
                database = stack.enter_context(scratch_database(Ledger.SCHEMA + EarlierRows.SCHEMA))
                self._ledger = Ledger(database, self._done_rows(file, database), self._format)
                if file == self._journal:  # the run that began it knows which file it replaces
                    self._state["replaces"] = self._job_file.state().get("replaces")
            yield

    def earlier_job(self) -> Job | None:
        return self._job_file.job() if self._file_to_resume() else None

    def remaining(self, paths: Iterator[str]) -> Iterator[str]:
        return self._ledger.remaining(paths) if self._ledger else paths

    def summary(self) -> str:
        done = self._ledger.done_earlier if self._ledger else 0
        return f"{done:,} done earlier" if done else ""

    def write(self, rows: Iterator[Record]) -> None:
        # A job that cannot start leaves the old file as it was.
        rows = itertools.chain(list(itertools.islice(rows, 1)), rows)
        if self._ledger:
            self._continue(self._ledger, rows)
        else:
            with text_sink(self._journal, self._path) as write:
                self._job_file.start(self._job, self._state)  # only now that the old rows are gone
                self.can_resume = True
                write(self._format.header)
                self._write_rows(write, rows)
        if self._journal != self._path:
            self._pack()

    def _text_of(self, row: Record) -> str | None:
        if text := super()._text_of(row):
            self._job_file.append(receipt_for(row["path"], text, self._format))
        if self._ledger:
            self._ledger.add(text)
        return text

    def _continue(self, ledger: Ledger, rows: Iterator[Record]) -> None:
        self._job_file.append(self._state)
        self.can_resume = True
        self._rewrite(ledger.rows)
        has_rows = self._journal.stat().st_size > len(self._format.header)
        with text_sink(self._journal, self._path, append=True) as write:
            self._write_rows(write, rows, after_rows=has_rows)
        ledger.finish()
        self._rewrite(ledger.rows, self._format.footer)

    def _rewrite(self, rows: Callable[[], Iterator[str]], footer: str = "") -> None:
        """Make the journal hold just these rows. It is not touched if it does already."""

        def pieces() -> Iterator[bytes]:
            form = self._format
            return map(encoded, itertools.chain([form.header], form.pieces(rows()), [footer]))

        with contextlib.suppress(FileNotFoundError), self._journal.open("rb") as old:
            if all(old.read(len(piece)) == piece for piece in pieces()) and not old.read(1):
                return
        with writing(self._path), replacing(self._journal) as file:
            file.writelines(pieces())

    def _pack(self) -> None:
        lines = text_lines(self._journal, self._format)
        with writing(self._path), replacing(self._path) as file:
            parquet.pack((self._format.parse(line.text) for line in lines), file, self._job.details)
            if stamp_of(self._path) not in (None, self._state["replaces"]):
                raise GlaError(f"another file was saved as {self._path} meanwhile; move it")
        self._journal.unlink()

    def _file_to_resume(self) -> Path | None:
        file = self._journal if self._journal.exists() else self._path
        return file if self._resume and file.exists() and file.stat().st_size else None

    def _done_rows(self, file: Path, database: sqlite3.Connection) -> Iterator[EarlierRow]:
        lines = text_lines(file, self._format) if file == self._journal else parquet_lines(file)
        folder = self._job_file.state().get("folder", ".")
        # A folder that is gone was moved, and its relative paths with it.
        ran_elsewhere = os.path.isdir(folder) and not os.path.samefile(folder, ".")
        for row in EarlierRows(file, self._format, self._job_file, database).captioned(lines):
            path = row.path or row.stored_path
            if ran_elsewhere and not (os.path.isabs(path) or is_url(path)):
                raise GlaError(f"cannot resume {file} from this folder: it last ran in {folder}")
            yield row

    def _refuse_to_overwrite(self) -> None:
        if self._journal != self._path and self._journal.exists() and not self._job_file.job():
            raise GlaError(f"{self._journal} is in the way, and no job wrote it; move it")
        for file in (self._path, self._journal):
            check_output_file(file, force=True, inputs=self._inputs)
            if self._remedy and file.exists() and file.stat().st_size:
                raise GlaError(f"{file} already exists; {self._remedy}")
