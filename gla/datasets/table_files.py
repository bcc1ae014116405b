"""JSON lines, and JSON lists, that have one object for each row of a table."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gla.datasets.columns import Row, Table
from gla.errors import GlaError

_NOT_SPACE = re.compile(r"\S")


def json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The place and the value of each of the JSON values that follow one another in `text`."""
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as cause:
            raise GlaError(
                f"{path}: what starts at line {line} is not valid JSON: {cause}"
            ) from cause
        yield f"line {line}", value


def table_of(path: Path, records: Iterable[tuple[str, Any]]) -> Table:
    rows = []
    for place, record in records:
        if isinstance(record, str):
            record = {"caption": record}
        if not isinstance(record, dict):
            raise GlaError(f'{path}: {place} is {record!r:.40}, not an object with a "caption"')
        rows.append(Row(place, record))
    return Table(path, list(dict.fromkeys(name for row in rows for name in row.cells)), rows)
