"""Reading the output of a job that is resumed. No text is dropped unless gla wrote it."""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gla.core.files import MAX_LINE, key_of
from gla.core.scratch import as_blob
from gla.jobs.formats import Csv, Format
from gla.jobs.job_file import JobFile, Receipt, cannot_resume, stamp_of
from gla.jobs.rows import Record
from gla.jobs.sink import encoded

Line: TypeAlias = tuple[int, str, bool]  # its number, its text, and whether a line ending follows
_START_LENGTH = 512  # all of a row, unless it has --details
_LONGEST_CSV_ROW = 2**16  # so that one stray quote does not swallow the rest of a file


class EarlierRow(NamedTuple):
    text: str
    stored_path: str
    path: str | None  # as it was given, if the job file knows it
    is_stale: bool  # its photo has changed since, and nobody has edited it


def receipt_for(path: str, text: str, form: Format) -> Receipt:
    checksum = key_of(form.parse(text))
    return Receipt(path, stamp_of(path), checksum, text[:_START_LENGTH], len(encoded(text)))


def captioned_rows(
    file: Path, lines: Iterator[Line], form: Format, job_file: JobFile, database: sqlite3.Connection
) -> Iterator[EarlierRow]:
    """All but the failures and a torn last row. Any other line with no caption is refused."""
    database.execute("CREATE TABLE receipts (name, checksum, receipt, UNIQUE (name, checksum))")
    for given in job_file.receipts():
        values = (as_blob(form.stored_path(given.path)), given.checksum, json.dumps(given))
        database.execute("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?)", values)
    has_rows = has_own_row = False
    for number, text, is_ended in lines:
        try:
            record = form.parse(text)
        except (ValueError, RecursionError):
            record = {}
        is_whole = is_ended or (bool(record) and text.startswith("{"))
        if not is_whole and (form.header.startswith(text) or _is_torn(text, job_file)):
            continue
        receipt = _receipt_of(record, database) if record else None
        is_intact = receipt is not None and receipt.checksum == key_of(record)
        if not (is_whole or is_intact):
            raise cannot_resume(file, f"line {number} is cut off", "end or delete it")
        caption = record.get("caption")
        is_failure = "error" in record and not caption
        is_as_written = is_intact if receipt else record.keys() == {"path", "error"}
        if not (is_as_written if is_failure else receipt or caption):
            cause = f"line {number} is not a {form.name} result"
            raise cannot_resume(file, cause, "correct or delete it")
        has_rows = True
        has_own_row |= is_intact or bool(receipt and caption and str(caption) in receipt.start)
        if not is_failure:
            has_changed = receipt and stamp_of(receipt.path) not in (receipt.stamp, None)
            path = receipt.path if receipt else None
            yield EarlierRow(text, record["path"], path, bool(is_intact and has_changed))
    if has_rows and not has_own_row and "version" in job_file.state():
        raise cannot_resume(file, "it has none of this job's captions", "name another file")


def _receipt_of(record: Record, database: sqlite3.Connection) -> Receipt | None:
    """The one of this very row, or else any of its photo's."""
    query = "SELECT receipt FROM receipts WHERE name = ? ORDER BY checksum = ? DESC LIMIT 1"
    found = database.execute(query, (as_blob(record["path"]), key_of(record))).fetchone()
    return Receipt(*json.loads(found[0])) if found else None


def _is_torn(text: str, job_file: JobFile) -> bool:
    if "version" not in job_file.state():  # with no receipts, only JSON shows that it was torn
        starts = ('{"path": "', '{"image_id": ')
        return text[-1] != "}" and any(s.startswith(text[: len(s)]) for s in starts)
    data = encoded(text)  # a row may be torn inside a character
    return any(
        len(data) < receipt.size and encoded(receipt.start).startswith(data[:_START_LENGTH])
        for receipt in job_file.receipts()
    )


def text_lines(file: Path, form: Format) -> Iterator[Line]:
    """Without their endings and separators. Blank ones, the header and the footer are left out."""
    frame = ("", form.header.strip(), form.footer.strip())
    with file.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as source:
        lines = enumerate(iter(lambda: source.readline(MAX_LINE), ""), 1)
        for number, text in lines:
            while isinstance(form, Csv) and text.count('"') % 2 and len(text) < _LONGEST_CSV_ROW:
                if (following := next(lines, None)) is None:
                    break
                text += following[1]
            if len(text) >= MAX_LINE:
                raise cannot_resume(file, f"line {number} has {MAX_LINE:,} characters or more")
            is_ended = text.endswith("\n") and not (isinstance(form, Csv) and text.count('"') % 2)
            # A power cut may leave NULs in place of the last rows.
            text = text.removesuffix("\n") if is_ended else text.rstrip("\0")
            text = text.removesuffix("\r").removesuffix(form.separator.strip())
            is_quoted_header = number == 1 and text.replace('"', "") + form.row_end == form.header
            if text.strip() not in frame and not is_quoted_header:
                yield number, text, is_ended
