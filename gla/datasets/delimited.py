"""CSV and TSV files, as spreadsheets and scripts write them. Flickr's token files are TSV."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from gla.datasets.images import is_photo_name
from gla.datasets.tables import CAPTION_HEADING, PHOTO_HEADING, Table, plain, warn_of
from gla.errors import GlaError

DELIMITERS = "\t;|,"  # the rarest in a caption first, since a tie goes to the first
UNQUOTED = "\t|"  # scripts write these with no quoting, so a stray quote is part of its caption
SAMPLE_LINES = 50  # the headings and the delimiter are looked for in these


def delimited_table(path: Path, text: str, chosen: Sequence[str]) -> Table:
    """`chosen` are the columns that the user named. A column with no heading is named by number."""
    delimiter, misquoted = _delimiter(text, chosen), set[str]()
    lines = dict(_lines(text, delimiter, misquoted))
    headings = _pop_headings(path, lines, chosen)
    width = len(headings) or next((len(cells) for cells in lines.values() if cells[1:]), 1)
    columns: dict[str, None] = {}
    for number, heading in itertools.zip_longest(range(1, width + 1), headings):
        name = heading or str(number)
        columns[f"{name} ({number})" if name in columns else name] = None

    rows = {}
    for place, cells in lines.items():
        if len(cells) > width and place not in misquoted:
            raise GlaError(
                f"{path}: {place} has {len(cells)} cells, but the table has {width} columns; put "
                f"double quotes around a caption that holds {delimiter!r}, and give each column a "
                "heading"
            )
        if len(cells) <= width and cells != headings:  # joined files repeat them
            rows[place] = dict(itertools.zip_longest(columns, cells, fillvalue=""))
    stray = [place for place in lines if place in misquoted]
    warn_of(path, "read rows that have stray double quotes", [p for p in stray if p in rows])
    warn_of(path, "left out rows whose cells are in doubt", [p for p in stray if p not in rows])
    return Table(path, list(columns), rows)


def looks_like_table(text: str) -> bool:
    """Tells a table that is named .txt from sentences that have commas in them."""
    first, *_ = sample = _sample(text, _delimiter(text, ())) or [[]]
    if first[1:] and _known_headings(first, ()) and not any(" " in cell for cell in first):
        return True
    return 2 * sum(len(cells) > 1 and _names_a_photo(cells) for cells in sample) > len(sample)


def _delimiter(text: str, chosen: Sequence[str]) -> str:
    """The one that sets most photos' names and headings apart, or else that is in every line."""

    def fit(delimiter: str) -> tuple[int, bool]:
        sample = _sample(text, delimiter)
        split = [cells for cells in sample if cells[1:]]
        known = sum(_names_a_photo(cells) or _known_headings(cells, chosen) > 0 for cells in split)
        return known, split == sample

    return max(DELIMITERS, key=fit)


def _sample(text: str, delimiter: str) -> list[list[str]]:
    return [cells for _, cells in itertools.islice(_lines(text, delimiter, set()), SAMPLE_LINES)]


def _lines(text: str, delimiter: str, misquoted: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Each row's place, and its cells up to the last that is filled.

    Where the quoting is broken, each line is read by itself, and its place joins `misquoted`.
    """
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    lines = [line.rstrip(" ") + "\n" for line in text.split("\n")]
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while (start := rows.line_num) < len(lines):
        try:
            found = [row := next(rows)]
            if any(_holds_rows(cell, delimiter) for cell in row if "\n" in cell):
                raise csv.Error("a quote is left open")
        except csv.Error:
            broken = lines[start : rows.line_num]
            found = [_cells_of(line, delimiter) for line in broken]
            if delimiter not in UNQUOTED:
                misquoted |= {f"line {n}" for n, s in enumerate(broken, start + 1) if '"' in s}
        for number, row in enumerate(found, start + 1):
            cells = [cell.strip().strip("\u200b") for cell in row]
            if width := max((at for at, cell in enumerate(cells, 1) if cell), default=0):
                yield f"line {number}", cells[:width]


def _holds_rows(cell: str, delimiter: str) -> bool:
    """A quote that is left open takes in the rows below it, up to the next quote."""
    below = (line.split(delimiter) for line in cell.split("\n")[1:] if delimiter in line)
    return any(map(_names_a_photo, below))


def _cells_of(line: str, delimiter: str) -> list[str]:
    if delimiter in UNQUOTED:
        return line.split(delimiter)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _pop_headings(path: Path, lines: dict[str, list[str]], chosen: Sequence[str]) -> list[str]:
    """They are the line most like headings above the first photo, and what is above is a title."""
    places = list(lines)[:SAMPLE_LINES]
    first_photo = next((at for at, p in enumerate(places) if _names_a_photo(lines[p])), None)
    candidates = places
    if first_photo is not None:
        candidates = [place for place in reversed(places[:first_photo]) if lines[place][1:]]
    rank = {p: (_known_headings(lines[p], chosen), len(lines[p])) for p in candidates}
    best = max(rank, key=rank.__getitem__, default="")
    known, width = rank.get(best, (0, 0))
    is_numbered = first_photo is None and any(map(str.isdigit, chosen))
    has_headings = known or (width > 1 and not is_numbered)
    titles = places[: places.index(best) if has_headings else first_photo or 0]
    warn_of(path, "left out lines above the table", titles)
    for place in titles:
        del lines[place]
    if has_headings and not known:
        doubt = "took a row as the headings (if it is a photo's, put photo,caption above it)"
        warn_of(path, doubt, [best])
    return lines.pop(best) if has_headings else []


def _names_a_photo(cells: Sequence[str]) -> bool:
    return any(map(is_photo_name, cells))


def _known_headings(cells: Sequence[str], chosen: Sequence[str]) -> int:
    named = {plain(heading) for heading in chosen if not heading.isdigit()}
    return sum(
        bool(name in named or PHOTO_HEADING.fullmatch(name) or CAPTION_HEADING.fullmatch(name))
        for name in map(plain, filter(None, cells))
    )
