"""CSV and TSV files, as spreadsheets and scripts write them. Flickr's token files are TSV."""

import contextlib
import csv
import io
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gla.datasets.columns import CAPTION_HEADING, PHOTO_HEADING, Row, Table, plain
from gla.datasets.images import is_photo_name
from gla.errors import GlaError

DELIMITERS = "\t;|,"  # the rarest in a caption first, since a tie goes to the first
SAMPLE_LINES = 50  # the headings and the delimiter are looked for in these


class _Line(NamedTuple):
    number: int
    cells: list[str]  # stripped, and without the empty ones at the end


def read_table(path: Path, text: str, chosen: Sequence[str]) -> Table:
    """`chosen` are headings that the user named. A column with no heading is named by number."""
    delimiter = _delimiter(text, chosen)
    lines = _lines(path, text, delimiter)
    at = _heading_line(lines[:SAMPLE_LINES], chosen)
    if at is None:
        headings = []
        lines = (
            list(itertools.dropwhile(lambda line: not _names_a_photo(line.cells), lines)) or lines
        )
        width = next((len(line.cells) for line in lines if line.cells[1:]), 1)
    else:
        headings, lines = lines[at].cells, lines[at + 1 :]
        width = len(headings)
    columns = _column_names(headings, width)
    rows = []
    for number, cells in lines:
        if len(cells) > width:
            raise GlaError(
                f"{path}: line {number} has {len(cells)} cells, but the table has {width} "
                f"columns; put double quotes around a caption that holds {delimiter!r}, and give "
                "each column a heading"
            )
        if cells != headings:  # joined files repeat them
            rows.append(Row(f"line {number}", dict(zip(columns, cells, strict=False))))
    return Table(path, columns, rows)


def looks_like_table(text: str) -> bool:
    """Tells a table that is named .txt from sentences that have commas in them."""
    sample = _sample(text, _delimiter(text, ()))
    rows = [cells for cells in sample if len(cells) > 1]
    first = sample[0] if sample else []
    if first[1:] and _known_headings(first, ()) and not any(" " in cell for cell in first):
        return True
    return 2 * sum(_names_a_photo(cells) for cells in rows) > len(sample)


def _delimiter(text: str, chosen: Sequence[str]) -> str:
    def fit(delimiter: str) -> tuple[int, int]:
        sample = _sample(text, delimiter)
        rows = [cells for cells in sample if len(cells) > 1]
        telling = sum(_names_a_photo(cells) or _known_headings(cells, chosen) > 0 for cells in rows)
        alike = max(Counter(map(len, rows)).values(), default=0)
        return telling, alike if alike >= len(sample) - 2 * telling else 0

    return max(DELIMITERS, key=fit)


def _sample(text: str, delimiter: str) -> list[list[str]]:
    lines = itertools.islice(filter(str.strip, io.StringIO(text)), SAMPLE_LINES)
    with contextlib.suppress(csv.Error):
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [cells for cells in map(_stripped, rows) if cells]
    return []


def _lines(path: Path, text: str, delimiter: str) -> list[_Line]:
    lines: list[_Line] = []
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for row in rows:
            # A quote left open takes in the rows below it, up to the next quote.
            if any("\n" in cell and _holds_row(cell, delimiter) for cell in row):
                raise csv.Error("a quote is not closed")
            lines.append(_Line(number, _stripped(row)))
            number = rows.line_num + 1
    except csv.Error as cause:
        if delimiter not in "\t|":
            raise GlaError(
                f"{path}: line {number} is not valid CSV ({cause}); a cell that starts with a "
                "double quote must end with one, and have those inside it doubled"
            ) from cause
        # Scripts write these with no quoting, so a quote is part of its caption.
        numbered = enumerate(text.split("\n"), 1)
        lines = [_Line(number, _stripped(line.split(delimiter))) for number, line in numbered]
    return [line for line in lines if line.cells]


def _holds_row(cell: str, delimiter: str) -> bool:
    below = cell.partition("\n")[2]
    return delimiter in below and _names_a_photo(below.replace("\n", delimiter).split(delimiter))


def _names_a_photo(cells: Sequence[str]) -> bool:
    return any(map(is_photo_name, cells))


def _stripped(row: list[str]) -> list[str]:
    cells = [cell.strip().strip("\u200b") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _heading_line(lines: Sequence[_Line], chosen: Sequence[str]) -> int | None:
    """Of the lines above the first photo, the one most like headings; the others are a title."""
    above = list(itertools.takewhile(lambda line: not _names_a_photo(line.cells), lines))
    nearer = 1 if len(above) < len(lines) else -1
    ranks = [
        (_known_headings(cells, chosen), sum(map(bool, cells)), nearer * at)
        for at, (_, cells) in enumerate(above)
        if len(cells) > 1 or nearer < 0
    ]
    known, width, at = max(ranks, default=(0, 0, 0))
    by_number = nearer < 0 and any(map(str.isdigit, chosen))
    return abs(at) if known or (width > 1 and not by_number) else None


def _known_headings(cells: Sequence[str], chosen: Sequence[str]) -> int:
    named = {plain(heading) for heading in chosen if not heading.isdigit()}
    return sum(
        bool(name in named or PHOTO_HEADING.fullmatch(name) or CAPTION_HEADING.fullmatch(name))
        for name in map(plain, filter(None, cells))
    )


def _column_names(headings: Sequence[str], width: int) -> list[str]:
    names: dict[str, None] = {}
    for number, heading in itertools.zip_longest(range(1, width + 1), headings):
        name = heading or str(number)
        while name in names:
            name = f"{name} {number}"
        names[name] = None
    return list(names)
