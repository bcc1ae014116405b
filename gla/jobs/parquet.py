"""Rows to and from Parquet."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gla.errors import GlaError, needing_extra, one_line
from gla.jobs.rows import Row, record_of, row_of

ROWS_A_GROUP, DETAILED_ROWS_A_GROUP = 20_000, 2_000


def import_pyarrow() -> Any:
    with needing_extra("ray", "--format parquet"):
        import pyarrow.parquet
    return pyarrow


def as_utf8(text: str) -> str:
    r"""Parquet's strings must be UTF-8, so a stray byte of a file's name is spelled like \xe9."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def pack(rows: Iterable[Row], path: Path, details: bool) -> None:
    arrow = import_pyarrow()
    schema, group_size = _schema(arrow, details), DETAILED_ROWS_A_GROUP if details else ROWS_A_GROUP
    records = (
        {name: as_utf8(cell) if isinstance(cell, str) else cell for name, cell in record.items()}
        for record in itertools.starmap(record_of, rows)
    )
    with path.open("wb") as file, arrow.parquet.ParquetWriter(file, schema) as writer:
        while group := list(itertools.islice(records, group_size)):
            writer.write_table(arrow.Table.from_pylist(group, schema))


def _schema(arrow: Any, details: bool) -> Any:
    text, number, numbers = arrow.string(), arrow.float64(), arrow.list_(arrow.float64())
    caption = [("caption", text), ("score", number)]
    columns = [("path", text), *caption, ("error", text)]
    if details:
        words = [("word_scores", numbers), ("cut_off", arrow.bool_())]
        found = arrow.struct([("label", text), ("score", number), ("box", numbers)])
        others = arrow.struct(caption + words)
        columns += [*words, ("objects", arrow.list_(found)), ("alternatives", arrow.list_(others))]
    return arrow.schema(columns)


def unpack(path: Path) -> Iterator[Row]:
    try:
        with path.open("rb") as file:
            for group in (
                import_pyarrow().parquet.ParquetFile(file).iter_batches(DETAILED_ROWS_A_GROUP)
            ):
                yield from map(row_of, group.to_pylist())
    except (OSError, ValueError) as error:
        raise GlaError(
            f"cannot resume {path}: {one_line(error)}; pass --force to start again"
        ) from error
