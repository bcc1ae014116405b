"""The one reader of tables: CSV, TSV, JSON, JSON lines and plain text, gzipped or not."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gla.core.files import read_json, read_text
from gla.datasets.columns import CAPTION_HEADING
from gla.datasets.delimited import delimited_table, looks_like_table
from gla.datasets.names import is_photo_name
from gla.datasets.tables import Row, Table, plain
from gla.errors import GlaError

_BINARY_TABLES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_NOT_SPACE = re.compile(r"\S")


def read_table(
    path: Path, chosen: Sequence[str] = (), *, may_be_sentences: bool = False
) -> Table | Mapping[str, Any]:
    """The table, or else a COCO or Karpathy document. `chosen` are columns that the user named."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _BINARY_TABLES:
        raise GlaError(f"{path}: gla does not read {suffix} files; save the table as CSV in UTF-8")
    if suffix == ".json":
        try:
            return json_table(path, read_json(path, GlaError))
        except GlaError as error:
            # pandas and Hugging Face's datasets write JSON lines under this ending too.
            if getattr(error.__cause__, "msg", None) != "Extra data":
                raise
    text = read_text(path, GlaError)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        values = list(_json_values(path, text))
        return json_table(path, values[0][1]) if len(values) == 1 else _table_of(path, values)
    if may_be_sentences and not (chosen or suffix in (".csv", ".tsv") or looks_like_table(text)):
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        return _table_of(path, ((f"line {number}", line) for number, line in lines if line))
    return delimited_table(path, text, chosen)


def json_table(path: Path, value: Any) -> Table | Mapping[str, Any]:
    """`value` is a list of rows, a mapping from photos to captions or rows, or a single row."""
    if isinstance(value, list):
        return _table_of(path, ((f"entry [{index}]", entry) for index, entry in enumerate(value)))
    if not isinstance(value, Mapping):
        raise GlaError(f"{path} holds {value!r:.40}, and not a JSON list or object")
    if "annotations" in value or "images" in value:
        return value
    keys = [plain(str(key)) for key in value]
    if any(map(CAPTION_HEADING.fullmatch, keys)) or any(map(is_photo_name, value.values())):
        return _table_of(path, [("line 1", value)])
    rows = {str(n): e if isinstance(e, Mapping) else {"caption": e} for n, e in value.items()}
    return _table_of(path, ((name, {**row, "path": name}) for name, row in rows.items()))


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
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


def _table_of(path: Path, records: Iterable[tuple[str, Any]]) -> Table:
    rows = []
    for place, record in records:
        if isinstance(record, str):
            record = {"caption": record}
        if not isinstance(record, dict):
            raise GlaError(f'{path}: {place} is {record!r:.40}, not an object with a "caption"')
        rows.append(Row(place, record))
    return Table(path, list(dict.fromkeys(name for row in rows for name in row.cells)), rows)
