"""The file of captions that the user's own code gave."""

import csv
import io
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gla.core.files import read_json, read_lines, read_text
from gla.errors import GlaError
from gla.photos.finding import find_photos

MOST_CAPTIONS = 500
PHOTO_FIELDS = ("path", "photo", "image", "file", "file_name", "filename", "image_id")
_FORMS = (
    "give a photo and its caption as a JSON object, as JSON lines or CSV with path and caption, "
    "or on each line with a tab between"
)
Captions: TypeAlias = str | os.PathLike[str] | Mapping[Any, Any]
Records: TypeAlias = Iterator[tuple[str, Any]]  # each with its place, for messages


class Expected(NamedTuple):
    photo: Path
    text: str
    score: float | None


def read_expected(given: Captions, photos: Path | None) -> list[Expected]:
    """A relative path is looked for beside the file, then in `photos`, then from here."""
    folders = [photos] if photos else []
    if isinstance(given, Mapping):
        source, records = "expect", list(_json_records(given, "expect"))
    else:
        source, records = str(given), list(_file_records(Path(given)))
        folders.insert(0, Path(given).parent)
    if not records:
        raise GlaError(f"{source} holds no captions; {_FORMS}")
    if len(records) > MOST_CAPTIONS:
        raise GlaError(
            f"{source} holds {len(records):,} captions, and the most is {MOST_CAPTIONS}; a few "
            "dozen are enough"
        )
    finder = _PhotoFinder([*folders, Path()], numbered_in=photos)
    found: dict[Path, Expected] = {}
    for place, record in records:
        expected = _expected(record, place, finder)
        if found.setdefault(expected.photo.resolve(), expected).text != expected.text:
            raise GlaError(
                f"{place}: a second caption for {expected.photo}; give the one that your model "
                "writes, and not a data set's"
            )
    return list(found.values())


def _file_records(path: Path) -> Records:
    text = read_text(path, GlaError).strip()
    if re.match(r"\{.*\}\s*\n\s*\{", text):
        for number, line in read_lines(path, GlaError):
            try:
                yield f"{path}: line {number}", json.loads(line)
            except ValueError as cause:
                raise GlaError(f"{path}: line {number} is not valid JSON: {cause}") from cause
    elif {".json", ".jsonl"} & set(path.suffixes) or re.match(r'[\[{]\s*["{]', text):
        yield from _json_records(read_json(path, GlaError), str(path))
    else:
        yield from _table_records(path)


def _json_records(saved: Any, source: str) -> Records:
    if isinstance(saved, Mapping) and saved.keys().isdisjoint(("caption", *PHOTO_FIELDS)):
        for photo, value in saved.items():
            fields = value if isinstance(value, Mapping) else {"caption": value}
            yield f"{source}: {photo}", {**fields, "path": photo}
    else:
        for number, record in enumerate(saved if isinstance(saved, list) else [saved], 1):
            yield f"{source}: entry {number}", record


def _table_records(path: Path) -> Records:
    text = read_text(path, GlaError)
    first_line = text.lstrip().partition("\n")[0]
    delimiter = "\t" if "\t" in first_line else next(iter(re.findall("[,;]", first_line)), "\t")
    # Lines with tabs are mostly printed, not written as CSV, and then a quote is only a quote.
    is_printed = delimiter == "\t" and not first_line.startswith('"')
    quoting: Any = csv.QUOTE_NONE if is_printed else csv.QUOTE_MINIMAL
    rows = csv.reader(
        io.StringIO(text), delimiter=delimiter, quoting=quoting, skipinitialspace=True
    )
    columns: list[str] = []
    try:
        for row in rows:
            cells, place = [cell.strip() for cell in row], f"{path}: line {rows.line_num}"
            if not any(cells):
                continue
            if not columns and "caption" in map(str.lower, cells):
                columns = list(map(str.lower, cells))
                continue
            columns = columns or ["path", "caption", "score"]
            if any(cells[len(columns) :]):
                raise GlaError(f"{place} has more than {len(columns)} columns; quote its caption")
            yield place, dict(zip(columns, cells, strict=False))
    except csv.Error as cause:
        raise GlaError(f"{path}: line {rows.line_num}: {cause}") from cause


def _expected(record: Any, place: str, finder: "_PhotoFinder") -> Expected:
    fields = record if isinstance(record, Mapping) else {}
    photo = next(
        (fields[name] for name in PHOTO_FIELDS if fields.get(name) not in (None, "")), None
    )
    if photo is None or not isinstance(fields.get("caption"), str) or fields.get("error"):
        raise GlaError(f"{place} lacks a photo, or a caption as one string; {_FORMS}")
    return Expected(finder.find(str(photo), place), fields["caption"], _score(fields, place))


def _score(fields: Mapping[Any, Any], place: str) -> float | None:
    if (given := fields.get("score")) in (None, ""):
        return None
    try:
        score = float(given)
    except (TypeError, ValueError):
        score = math.nan
    if not -math.inf < score <= 0:
        raise GlaError(
            f"{place}: the score {given!r} is no sum of log-probabilities, such as -7.25"
        )
    return score


class _PhotoFinder:
    def __init__(self, folders: list[Path], numbered_in: Path | None) -> None:
        self._folders = folders
        self._by_number: dict[int, list[Path]] = defaultdict(list)
        for photo in find_photos([numbered_in] if numbered_in else []):
            if digits := re.search("[0-9]+$", photo.stem):
                self._by_number[int(digits[0])].append(photo)

    def find(self, name: str, place: str) -> Path:
        for folder in self._folders:
            for path in (folder / name, folder / name.replace("\\", "/")):
                if os.path.isfile(path):
                    return path
        if not name.isdecimal():
            folders = " or ".join(dict.fromkeys(str(f.absolute()) for f in self._folders))
            raise GlaError(f"{place}: there is no photo {name} in {folders}; --photos names theirs")
        if len(found := self._by_number[int(name)]) != 1:
            raise GlaError(f"{place}: {len(found)} photos under --photos have the image id {name}")
        return found[0]
