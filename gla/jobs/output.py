"""Where a job's rows go. At every moment a file holds whole rows and at most one torn one."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from gla.core.files import check_own_file
from gla.core.scratch import scratch_database
from gla.errors import GlaError, OptionError
from gla.jobs.job_file import Job, JobFile
from gla.jobs.ledger import Ledger
from gla.jobs.rows import Format, Row
from gla.jobs.sink import file_sink, stdout_sink, writing
from gla.jobs.stores import is_url

_LONGEST_RECORD = 2**16  # so that one stray quote does not swallow the rest of a file
# How results start, in any format. A user's own tables can look like the second kind, so those
# count only beside a job file.
_RESULTS = rb'\{"path": "|path,caption,score,error\r?\n|\[\r?\n(\]|\{"image_id": [0-9]+, "caption")'
_RESULTS_OF_A_JOB = rb"[^\t\n\0]+\t|\[\r?\n|PAR1"
_TORN_FIRST_ROW = rb"[^\n\0]*\0*\Z"


class Output:
    """Stdout, a pipe or a device, none of which can be resumed."""

    done_earlier = 0
    can_resume = False

    def __init__(self, path: Path | None, form: Format) -> None:
        self._name, self._format = path, form

    @contextlib.contextmanager
    def claimed_for(self, job: Job) -> Iterator[None]:
        """Hold this around `remaining` and `write`."""
        yield

    def earlier_job(self) -> Job | None:
        """The one that is to be resumed."""
        return None

    def remaining(self, paths: Iterator[str]) -> Iterator[str]:
        return paths

    def write(self, rows: Iterator[Row]) -> None:
        with file_sink(self._name, self._name) if self._name else stdout_sink() as out:
            self._format.write(rows, out)


class FileOutput(Output):
    _name: Path

    def __init__(self, path: Path, form: Format, *, force: bool, resume: bool) -> None:
        super().__init__(path, form)
        self._target = target = path.resolve()
        self._journal = target.with_name(f"{target.name}.partial") if form.packing else target
        self._staging = target.with_name(f".{target.name}.new")
        self._job_file = JobFile(target, path)
        self._may_exist, self._resume = force or resume, resume
        self._ledger: Ledger | None = None
        self._refuse_to_overwrite()

    @contextlib.contextmanager
    def claimed_for(self, job: Job) -> Iterator[None]:
        with self._job_file.locked(), contextlib.ExitStack() as stack:
            self._refuse_to_overwrite()  # opening the model may have taken minutes
            stack.callback(self._remove_staging)
            self._job = job
            if earlier := self._file_to_resume():
                done = self._done_rows(earlier, self._job_file.check_same(job))
                database = stack.enter_context(scratch_database(Ledger.SCHEMA))
                self._ledger = Ledger(
                    database, done, self._format.stored_path, self._job_file.paths()
                )
                self.done_earlier = self._ledger.done_earlier
            yield

    def earlier_job(self) -> Job | None:
        return self._job_file.job() if self._file_to_resume() else None

    def remaining(self, paths: Iterator[str]) -> Iterator[str]:
        return self._ledger.remaining(paths) if self._ledger else paths

    def write(self, rows: Iterator[Row]) -> None:
        # A job that cannot start leaves the old file as it was.
        rows = itertools.chain(list(itertools.islice(rows, 1)), rows)
        if self._format.holds_only_ids:
            rows = self._recording_paths(rows)
        if self._ledger:
            may_replace = self._target.exists()
            self._job_file.record_folder()
            self._continue(self._ledger, rows)
        else:
            may_replace = False
            with file_sink(self._journal, self._name) as out:
                if self._journal != self._target:
                    self._target.unlink(missing_ok=True)
                self._job_file.record(self._job)  # only now that the old rows are gone
                self.can_resume = True
                self._format.write(rows, out)
        if packing := self._format.packing:
            with writing(self._name):
                packing.pack(
                    read_rows(self._journal, self._format), self._staging, self._job.details
                )
                if self._target.exists() and not may_replace:
                    raise GlaError(f"another file was saved as {self._name} meanwhile; move it")
                self._put_in_place(self._target)
                self._journal.unlink()

    def _file_to_resume(self) -> Path | None:
        earlier = self._journal if self._journal.exists() else self._target
        return earlier if self._resume and earlier.exists() and earlier.stat().st_size else None

    def _recording_paths(self, rows: Iterator[Row]) -> Iterator[Row]:
        for path, outcome in rows:
            if not outcome.error:
                self._job_file.record_path(path)
            yield path, outcome

    def _continue(self, ledger: Ledger, rows: Iterator[Row]) -> None:
        """Copy the good rows to a new file, put that in place, and go on writing to it."""

        def old_then_new() -> Iterator[Row]:
            yield from ledger.in_file_order()
            self._put_in_place(self._journal)
            for row in rows:
                ledger.add(row)
                yield row

        self.can_resume = True
        with file_sink(self._staging, self._name) as out:
            self._format.write(old_then_new(), out)
        if ledger.is_out_of_order():  # a retried or a new photo belongs further up
            with file_sink(self._staging, self._name) as out:
                self._format.write(ledger.in_input_order(), out)
            self._put_in_place(self._journal)

    def _done_rows(self, earlier: Path, other_folder: str | None) -> Iterator[Row]:
        packing = self._format.packing
        is_packed = packing and earlier == self._target
        rows = (
            packing.unpack(earlier) if packing and is_packed else read_rows(earlier, self._format)
        )
        for path, result in rows:
            if other_folder and not (os.path.isabs(path) or is_url(path)):
                raise GlaError(
                    f"cannot resume {self._name} from this folder: it last ran in {other_folder}"
                )
            if not result.error:
                yield path, result

    def _put_in_place(self, path: Path) -> None:
        with writing(self._name):
            with self._staging.open("rb") as file:
                os.fsync(file.fileno())  # or a power cut could lose both copies
            if path.exists():
                shutil.copymode(path, self._staging)
            self._staging.replace(path)

    def _remove_staging(self) -> None:
        with contextlib.suppress(OSError):
            self._staging.unlink()

    def _refuse_to_overwrite(self) -> None:
        starts = [_RESULTS]
        if self._job_file.job():
            starts += [_RESULTS_OF_A_JOB] + [_TORN_FIRST_ROW] * (
                self._resume or not self._may_exist
            )
        for file in (self._name, self._journal):
            signature = rb"(\xef\xbb\xbf)?(%s)" % b"|".join(starts)
            check_own_file(file, kind="file of results", signature=signature)
        if not self._may_exist and (self._target.exists() or self._journal.exists()):
            found = self._name if self._target.exists() else self._journal
            raise GlaError(
                f"{found} already exists; pass --resume to continue it, or --force to replace it"
            )


def choose_output(path: Path | None, form: Format, *, force: bool, resume: bool) -> Output:
    if path and path.is_dir():
        raise GlaError(f"{path} is a folder; -o names a file")
    if path and (path.is_file() or not path.exists()):
        return FileOutput(path, form, force=force, resume=resume)
    if resume or form.packing:
        option = "--resume" if resume else f"--format {form.name}"
        raise OptionError(f"{option} needs -o with a regular file")
    return Output(path, form)


def read_rows(path: Path, form: Format) -> Iterator[Row]:
    """Leaves out a last record that is torn. Damage anywhere else is an error."""
    damage = None
    for line_number, record in _records(path, form.quotes_line_breaks):
        try:
            row = form.parse(record)
        except ValueError:
            row, is_damaged = None, True
        else:
            is_damaged = False
        if damage and (row or is_damaged):
            raise GlaError(
                f"cannot resume {path}: line {damage} is not a {form.name} result; delete that "
                "line, or pass --force to start again"
            )
        if is_damaged:
            damage = line_number
        elif row:
            yield row


def _records(path: Path, quotes_line_breaks: bool) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line. Blank ones are passed over."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
        lines = enumerate(file, 1)
        for number, record in lines:
            while quotes_line_breaks and record.count('"') % 2 and len(record) < _LONGEST_RECORD:
                if (following := next(lines, None)) is None:
                    break
                record += following[1]
            if record.strip():
                yield number, record
