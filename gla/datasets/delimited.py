"""CSV and TSV files, as spreadsheets and scripts write them. Flickr's token files are TSV."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gla.datasets.columns import CAPTION_HEADING, PHOTO_HEADING
from gla.datasets.names import is_photo_name
from gla.datasets.tables import Row, Table, plain, warn_of
from gla.errors import GlaError

DELIMITERS = "\t;|,"  # the rarest in a caption first, since a tie goes to the first
UNQUOTED = "\t|"  # scripts write these with no quoting, so a stray quote is part of its caption
SAMPLE_LINES = 50  # the headings and the delimiter are looked for in these


class _Line(NamedTuple):
    number: int
    cells: list[str]
    has_stray_quotes: bool = False

    @property
    def width(self) -> int:
        """Without the empty cells at its end."""
        return max((at for at, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def names_a_photo(self) -> bool:
        return any(map(is_photo_name, self.cells))


def delimited_table(path: Path, text: str, chosen: Sequence[str]) -> Table:
    """`chosen` are the columns that the user named. A column with no heading is named by number."""
    delimiter = _delimiter(text, chosen)
    headings, lines = _below_headings(path, list(_lines(text, delimiter)), chosen)
    width = len(headings) or next((line.width for line in lines if line.width > 1), 1)
    columns: dict[str, None] = {}
    for number, heading in itertools.zip_longest(range(1, width + 1), headings):
        name = heading or str(number)
        columns[f"{name} ({number})" if name in columns else name] = None

    rows = []
    repaired: list[str] = []
    unclear: list[str] = []
    for line in lines:
        place = f"line {line.number}"
        if line.has_stray_quotes:
            (repaired if 0 < line.width <= width else unclear).append(place)
        elif line.width > width:
            raise GlaError(
                f"{path}: {place} has {line.width} cells, but the table has {width} columns; put "
                f"double quotes around a caption that holds {delimiter!r}, and give each column a "
                "heading"
            )
        if 0 < line.width <= width and line.cells[:width] != headings:  # joined files repeat them
            rows.append(Row(place, dict(zip(columns, line.cells, strict=False))))
    warn_of(path, "took quotes that are not doubled as part of their cell", repaired)
    warn_of(path, "left out rows whose double quotes leave their cells in doubt", unclear)
    return Table(path, list(columns), rows)


def looks_like_table(text: str) -> bool:
    """Tells a table that is named .txt from sentences that have commas in them."""
    sample = _sample(text, _delimiter(text, ()))
    first = sample[0].cells if sample else []
    if first[1:] and _known_headings(first, ()) and not any(" " in cell for cell in first):
        return True
    return 2 * sum(line.width > 1 and line.names_a_photo for line in sample) > len(sample)


def _delimiter(text: str, chosen: Sequence[str]) -> str:
    """The one that sets most photos' names and headings apart, and then gives even rows."""

    def fit(delimiter: str) -> tuple[int, int]:
        sample = _sample(text, delimiter)
        split = [line for line in sample if line.width > 1]
        known = sum(s.names_a_photo or _known_headings(s.cells, chosen) > 0 for s in split)
        even = max(Counter(line.width for line in split).values(), default=0)
        # Commas that split only some lines, and show no name, are those of sentences.
        return known, even if even >= len(sample) - 2 * known else 0

    return max(DELIMITERS, key=fit)


def _sample(text: str, delimiter: str) -> list[_Line]:
    return list(itertools.islice(_lines(text, delimiter), SAMPLE_LINES))


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    """Those that are not blank. Where the quoting is broken, each line is split by itself."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    lines = text.split("\n")
    ended = (f"{line}\n" for line in lines)
    rows = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    while (start := rows.line_num) < len(lines):
        try:
            row = next(rows)
            if any(_holds_rows(cell, delimiter) for cell in row if "\n" in cell):
                raise csv.Error("a quote is left open")
            found = [_Line(start + 1, row)]
        except csv.Error:
            found = [_split(at + 1, lines[at], delimiter) for at in range(start, rows.line_num)]
        for line in found:
            cells = [cell.strip().strip("\u200b") for cell in line.cells]
            if any(cells) or line.has_stray_quotes:
                yield line._replace(cells=cells)


def _holds_rows(cell: str, delimiter: str) -> bool:
    """A quote that is left open takes in the rows below it, up to the next quote."""
    below = [line.split(delimiter) for line in cell.split("\n")[1:] if delimiter in line]
    return any(is_photo_name(cell) for cells in below for cell in cells)


def _split(number: int, line: str, delimiter: str) -> _Line:
    """A quoted cell runs to a quote before a delimiter. With no such quote, there are no cells."""
    if delimiter in UNQUOTED or '"' not in line:
        return _Line(number, line.split(delimiter))
    cell = rf'{delimiter} *(?:(")(.*?)(" *(?={delimiter}|$)|$)|([^{delimiter}]*))'
    parts = re.findall(cell, delimiter + line)
    if any(opening and not closing for opening, _, closing, _ in parts):
        return _Line(number, [], has_stray_quotes=True)
    cells = [quoted.replace('""', '"') + bare for _, quoted, _, bare in parts]
    has_stray_quotes = any('"' in quoted.replace('""', "") for _, quoted, _, _ in parts)
    return _Line(number, cells, has_stray_quotes)


def _below_headings(
    path: Path, lines: list[_Line], chosen: Sequence[str]
) -> tuple[list[str], list[_Line]]:
    """The headings are the line most like them above the first photo; what is above is a title."""
    sample = lines[:SAMPLE_LINES]
    first_photo = next((at for at, line in enumerate(sample) if line.names_a_photo), None)
    if first_photo is None:
        candidates = sample
    else:
        candidates = [line for line in reversed(sample[:first_photo]) if line.width > 1]
    ranked = ((_known_headings(line.cells, chosen), line) for line in candidates)
    known, best = max(ranked, key=lambda r: (r[0], r[1].width), default=(0, _Line(0, [])))
    is_numbered = first_photo is None and any(map(str.isdigit, chosen))
    if known or (best.width > 1 and not is_numbered):
        headings, start = best.cells[: best.width], lines.index(best)
    else:
        headings, start = [], first_photo or 0
    warn_of(path, "left out lines above the table", [f"line {s.number}" for s in lines[:start]])
    if headings and not known:
        doubt = "took a row as the headings (if it is a photo's, put photo,caption above it)"
        warn_of(path, doubt, [f"line {best.number}"])
    return headings, lines[start + bool(headings) :]


def _known_headings(cells: Sequence[str], chosen: Sequence[str]) -> int:
    named = {plain(heading) for heading in chosen if not heading.isdigit()}
    return sum(
        bool(name in named or PHOTO_HEADING.fullmatch(name) or CAPTION_HEADING.fullmatch(name))
        for name in map(plain, filter(None, cells))
    )
