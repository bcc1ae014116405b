"""Reading the output of a job that is resumed. No text is dropped unless gla wrote it."""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gla.core.files import MAX_LINE, key_of
from gla.errors import GlaError
from gla.jobs import parquet
from gla.jobs.formats import Csv, Format
from gla.jobs.job_file import JobFile, Receipt, stamp_of
from gla.jobs.rows import Record
from gla.jobs.sink import encoded

SCHEMA = """
    CREATE TABLE receipts (name TEXT, checksum TEXT, receipt TEXT, PRIMARY KEY (name, checksum));
"""
_START_LENGTH = 512  # all of a row, unless it has --details
_LONGEST_CSV_ROW = 2**16  # so that one stray quote does not swallow the rest of a file


class EarlierRow(NamedTuple):
    text: str
    stored_path: str
    path: str | None  # as it was given, if the job file knows it
    is_stale: bool  # its photo has changed since, and nobody has edited it


class Line(NamedTuple):
    number: int
    text: str
    is_ended: bool = True


def receipt_for(path: str, text: str, form: Format) -> Receipt:
    checksum = key_of(form.parse(text))
    return Receipt(path, stamp_of(path), checksum, text[:_START_LENGTH], len(encoded(text)))


def captioned_rows(
    file: Path, lines: Iterator[Line], form: Format, job_file: JobFile, database: sqlite3.Connection
) -> Iterator[EarlierRow]:
    """All but the failures and a torn last row. Anything else that is no caption is refused."""

    def receipt_of(record: Record) -> Receipt | None:
        name = json.dumps(record["path"])
        for condition, values in (("AND checksum = ?", [key_of(record)]), ("LIMIT 1", [])):
            query = f"SELECT receipt FROM receipts WHERE name = ? {condition}"
            for (receipt,) in database.execute(query, [name, *values]):
                return Receipt(*json.loads(receipt))
        return None

    database.executemany(
        "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?)",
        (
            (json.dumps(form.stored_path(r.path)), r.checksum, json.dumps(r))
            for r in job_file.receipts()
        ),
    )
    has_receipts, is_own, has_rows = "version" in job_file.state(), False, False
    for line in lines:
        try:
            record = form.parse(line.text)
        except (ValueError, RecursionError):
            record = {}
        is_whole_json = bool(record) and line.text.startswith("{")
        is_cut_off = not (line.is_ended or is_whole_json)
        if is_cut_off and _is_torn(line.text, form, job_file, has_receipts):
            continue
        receipt = receipt_of(record) if record else None
        is_intact = bool(receipt and receipt.checksum == key_of(record))
        if is_cut_off and not is_intact:
            raise _refusal(file, f"line {line.number} is cut off; end or delete it")
        is_failure = "error" in record and not record.get("caption")
        if not record or (is_failure and not (is_intact if receipt else len(record) == 2)):
            raise _refusal(
                file, f"line {line.number} is not a {form.name} result; correct or delete it"
            )
        has_rows = True
        is_own |= is_intact or bool(receipt and (record.get("caption") or "\0") in receipt.start)
        if not is_failure:
            is_stale = receipt and is_intact and stamp_of(receipt.path) not in (receipt.stamp, None)
            yield EarlierRow(line.text, record["path"], receipt and receipt.path, bool(is_stale))
    if has_receipts and has_rows and not is_own:
        raise _refusal(file, "it has none of the captions that this job wrote; name another file")


def _is_torn(text: str, form: Format, job_file: JobFile, has_receipts: bool) -> bool:
    if form.header.startswith(text):
        return True
    if not has_receipts:  # then only in JSON does a torn row differ from a retyped one
        return any(start.startswith(text[: len(start)]) for start in ('{"path": "', '{"image_id":'))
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
                raise _refusal(file, f"line {number} has {MAX_LINE:,} characters or more")
            is_ended = text.endswith("\n") and not (isinstance(form, Csv) and text.count('"') % 2)
            # A power cut may leave NULs in place of the last rows.
            text = text.removesuffix("\n") if is_ended else text.rstrip("\0")
            text = text.removesuffix("\r").removesuffix(form.separator.strip())
            if text.strip() not in frame:
                yield Line(number, text, is_ended)


def parquet_lines(file: Path) -> Iterator[Line]:
    for number, record in enumerate(parquet.unpack(file), 1):
        yield Line(number, json.dumps(record, default=str))


def _refusal(file: Path, cause: str) -> GlaError:
    return GlaError(f"cannot resume {file}: {cause}, or pass --force to start again")
