"""The one reader of tables: CSV, TSV, JSON, JSON lines and plain text, gzipped or not."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gla.core.files import read_json, read_text
from gla.datasets.delimited import delimited_table, looks_like_table
from gla.datasets.images import is_photo_name
from gla.datasets.tables import CAPTION_HEADING, Table, plain
from gla.errors import GlaError

_BINARY_TABLES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet")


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
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((f"line {number}", line) for number, line in numbered if line)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        with contextlib.suppress(ValueError, RecursionError):
            return json_table(path, json.loads(text))
        return _table_of(path, {place: _parsed(path, place, line) for place, line in lines})
    if may_be_sentences and not (chosen or suffix in (".csv", ".tsv") or looks_like_table(text)):
        return _table_of(path, dict(lines))
    return delimited_table(path, text, chosen)


def json_table(path: Path, value: Any) -> Table | Mapping[str, Any]:
    """`value` is a list of rows, a mapping from photos to captions or rows, or a single row."""
    if isinstance(value, list):
        return _table_of(path, {f"entry [{index}]": entry for index, entry in enumerate(value)})
    if not isinstance(value, Mapping):
        raise GlaError(f"{path} holds {value!r:.40}, and not a JSON list or object")
    if "annotations" in value or "images" in value:
        return value
    if any(CAPTION_HEADING.fullmatch(plain(str(k))) or is_photo_name(str(value[k])) for k in value):
        return _table_of(path, {"line 1": value})
    rows = {str(n): e if isinstance(e, Mapping) else {"caption": e} for n, e in value.items()}
    return _table_of(path, {name: {**row, "path": name} for name, row in rows.items()})


def _parsed(path: Path, place: str, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as cause:
        raise GlaError(f"{path}: {place} is not valid JSON; write one object a line") from cause


def _table_of(path: Path, records: dict[str, Any]) -> Table:
    rows = {place: {"caption": r} if isinstance(r, str) else r for place, r in records.items()}
    for place, row in rows.items():
        if not isinstance(row, dict):
            raise GlaError(f'{path}: {place} is {row!r:.40}, not an object with a "caption"')
    return Table(path, list(dict.fromkeys(name for row in rows.values() for name in row)), rows)
