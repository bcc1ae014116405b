"""Records to and from Parquet."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from gla.errors import GlaError, needing_extra, one_line
from gla.jobs.job_file import cannot_resume
from gla.jobs.rows import Record

ROWS_A_GROUP, DETAILED_ROWS_A_GROUP = 20_000, 2_000


def import_pyarrow() -> Any:
    with needing_extra("ray", "--format parquet"):
        import pyarrow.parquet
    return pyarrow


def in_utf8(record: Record) -> Record:
    r"""Parquet's strings must be UTF-8, so a stray byte of a file's name is spelled like \xe9."""
    return record | {
        name: text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
        for name, text in record.items()
        if isinstance(text, str)
    }


def pack(records: Iterator[Record], file: BinaryIO, columns: Sequence[str]) -> None:
    arrow = import_pyarrow()
    schema = _schema(arrow, columns)
    group_size = DETAILED_ROWS_A_GROUP if "objects" in columns else ROWS_A_GROUP
    with arrow.parquet.ParquetWriter(file, schema) as writer:
        while group := list(itertools.islice(records, group_size)):
            try:
                writer.write_table(arrow.Table.from_pylist(group, schema))
            except (TypeError, ValueError) as error:
                raise GlaError(f"an edited cell has another type: {one_line(error)}") from error


def _schema(arrow: Any, columns: Sequence[str]) -> Any:
    text, number, numbers = arrow.string(), arrow.float64(), arrow.list_(arrow.float64())
    caption = {"caption": text, "score": number, "word_scores": numbers, "cut_off": arrow.bool_()}
    types = caption | {
        "path": text,
        "error": text,
        "keywords": arrow.list_(text),
        "confidence": number,
        "objects": arrow.list_(arrow.struct({"label": text, "score": number, "box": numbers})),
        "alternatives": arrow.list_(arrow.struct(caption)),
    }
    return arrow.schema([(name, types[name]) for name in columns])


def unpack(path: Path) -> Iterator[Record]:
    try:
        with path.open("rb") as file:
            table = import_pyarrow().parquet.ParquetFile(file)
            for group in table.iter_batches(DETAILED_ROWS_A_GROUP):
                yield from group.to_pylist()
    except (OSError, ValueError) as error:
        raise cannot_resume(path, one_line(error)) from error
