"""gla-caption's output formats. Each result is written as soon as it is known."""

import csv
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO, TypeAlias

from gla.errors import GlaError
from gla.jobs import parquet
from gla.jobs.rows import Format, Outcome, Packing, Row, record_of, row_of

Results: TypeAlias = Iterable[Row]
COLUMNS = ["path", "caption", "score", "error"]


def printable(text: object) -> str:
    """Control characters in a file's name must not start a new line or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def write_text(results: Results, out: TextIO) -> None:
    for path, result in results:
        if not result.error:
            out.write(f"{printable(path)}\t{printable(result.text)}\n")


def _parse_text(line: str) -> Row:
    path, text = _ended(line).split("\t")
    return path, Outcome(text)


def write_jsonl(results: Results, out: TextIO) -> None:
    for path, result in results:
        out.write(json.dumps(record_of(path, result)) + "\n")


def _parse_jsonl(line: str) -> Row:
    return row_of(json.loads(line))


def write_csv(results: Results, out: TextIO) -> None:
    table = csv.DictWriter(out, COLUMNS)
    table.writeheader()
    for path, result in results:
        table.writerow({column: _as_text(cell) for column, cell in record_of(path, result).items()})


def _parse_csv(record: str) -> Row | None:
    try:
        cells = next(csv.reader([_ended(record)], strict=True))
    except csv.Error as error:
        raise ValueError(error) from error
    if cells == COLUMNS:
        return None
    path, text, score, failure = cells
    return path, Outcome(error=failure) if failure else Outcome(text, float(score))


def write_coco(results: Results, out: TextIO) -> None:
    out.write("[")
    separator = "\n"
    try:
        for path, result in results:
            if not result.error:
                out.write(
                    separator + json.dumps({"image_id": coco_id(path), "caption": result.text})
                )
                separator = ",\n"
    finally:  # an interrupted run still leaves valid JSON
        out.write("\n]\n")


def _parse_coco(line: str) -> Row | None:
    if line.strip() in ("[", "]"):
        return None
    match json.loads(line.strip().removesuffix(",")):
        case {"image_id": int(image_id), "caption": str(text)}:
            return str(image_id), Outcome(text)
    raise ValueError("it has no image_id and caption")


def coco_id(path: str) -> int:
    last_word = re.split("[^a-z0-9]", Path(path).stem.lower())[-1]
    digits = last_word[len(last_word.rstrip("0123456789")) :]
    if not digits or _is_hash(last_word):
        raise GlaError(
            f"{path}: --format coco takes the image id from the digits that end a file's name, "
            f"and {'a name that is a hash gives no id' if digits else 'this has none'}; "
            "use --format jsonl"
        )
    return int(digits)


def _is_hash(word: str) -> bool:
    """As 03fa9c1b52 and x7k2m19 are, and img7 and cam2frame7 are not."""
    letters_after_digits = len(re.findall("[0-9][a-z]", word))
    return letters_after_digits >= (1 if re.fullmatch("[0-9a-f]+", word) else 2)


class CocoIds:
    SCHEMA = "CREATE TABLE seen (id TEXT PRIMARY KEY, path BLOB)"

    def __init__(self, seen: sqlite3.Connection) -> None:
        self._seen = seen

    def distinct(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            image_id = str(coco_id(path))
            for (other,) in self._seen.execute("SELECT path FROM seen WHERE id = ?", (image_id,)):
                raise GlaError(
                    f"{os.fsdecode(other)} and {path} would both be COCO image {image_id}"
                )
            self._seen.execute("INSERT INTO seen VALUES (?, ?)", (image_id, os.fsencode(path)))
            yield path


def _ended(record: str) -> str:
    if not record.endswith("\n"):
        raise ValueError("it is torn")
    return record.removesuffix("\n").removesuffix("\r")


def _as_text(cell: str | float) -> str | float:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and (
        cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@＝＋－＠"))  # noqa: RUF001
    )
    return f"'{cell}" if is_formula else cell


FORMATS = {
    form.name: form
    for form in (
        Format("text", write_text, _parse_text, printable),
        Format("jsonl", write_jsonl, _parse_jsonl, holds_details=True),
        Format("csv", write_csv, _parse_csv, lambda p: str(_as_text(p)), quotes_line_breaks=True),
        Format("coco", write_coco, _parse_coco, lambda p: str(coco_id(p)), holds_only_ids=True),
        Format(
            "parquet",
            write_jsonl,
            _parse_jsonl,
            parquet.as_utf8,
            packing=Packing(parquet.pack, parquet.unpack),
            holds_details=True,
        ),
    )
}
