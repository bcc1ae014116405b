"""The output formats: how each writes a row, and reads it back for --resume."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator

from gla.datasets.images import coco_id
from gla.errors import GlaError
from gla.jobs import parquet
from gla.jobs.inputs import Claim
from gla.jobs.rows import DETAILS, Record


def printable(text: object) -> str:
    """Control characters in a file's name must not start a new line or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


class Format:
    """A file is the header, the rows with the separator between them, and the footer.

    This class is JSON lines, and the others change what differs.
    """

    name = "jsonl"
    header = separator = footer = ""
    row_end = "\n"

    def __init__(self, details: bool) -> None:
        self.details = details
        self.columns = ("path", "caption", "score", "error", *(DETAILS if details else ()))

    def render(self, record: Record) -> str | None:
        """None if the format has no row for this."""
        return json.dumps({name: record[name] for name in self.columns if name in record})

    def parse(self, row: str) -> Record:
        """Its path is a `stored_path`. Raises ValueError if this is no row."""
        match record := json.loads(row):
            case {"path": str(), "caption": str()} | {"path": str(), "error": str()}:
                return {name: value for name, value in record.items() if value is not None}
        raise ValueError("it has no path with a caption or an error")

    def stored_path(self, path: str) -> str:
        return path

    def pieces(self, rows: Iterable[str], *, after_rows: bool = False) -> Iterator[str]:
        for number, row in enumerate(rows, after_rows):
            yield (self.separator if number else "") + row + self.row_end


class Json(Format):
    """An array, with one row a line."""

    name, header, separator, row_end, footer = "json", "[\n", ",\n", "", "\n]\n"


class Coco(Json):
    name = "coco"

    def render(self, record: Record) -> str | None:
        if "error" in record:
            return None
        fields = ("caption", "keywords", "confidence") if self.details else ("caption",)
        image_id = int(self.stored_path(record["path"]))
        return json.dumps({"image_id": image_id} | {name: record[name] for name in fields})

    def parse(self, row: str) -> Record:
        match json.loads(row):
            case {"image_id": int(image_id), "caption": str(text), **rest}:
                others = {str(name): value for name, value in rest.items()}
                return others | {"path": str(image_id), "caption": text}
        raise ValueError("it has no image_id and caption")

    def stored_path(self, path: str) -> str:
        if (image_id := coco_id(path)) is None:
            raise GlaError(
                f"{path}: --format coco takes the image id from the digits that end a file's "
                "name, and this has none or is a hash; use --format jsonl"
            )
        return str(image_id)

    def distinct(self, paths: Iterable[str], claim: Claim) -> Iterator[str]:
        for path in paths:
            if other := claim(image_id := self.stored_path(path), path):
                raise GlaError(f"{other} and {path} would both be COCO image {image_id}")
            yield path


class Parquet(Format):
    """It cannot grow by the row, so these are the rows of a journal that is packed at the end."""

    name = "parquet"

    def render(self, record: Record) -> str | None:
        return super().render(parquet.in_utf8(record))

    def parse(self, row: str) -> Record:
        if not (record := super().parse(row)).keys() <= set(self.columns):
            raise ValueError("it has a column that packing would lose")
        return parquet.in_utf8(record)

    def stored_path(self, path: str) -> str:
        return str(parquet.in_utf8({"path": path})["path"])


class Text(Format):
    name = "text"

    def render(self, record: Record) -> str | None:
        if "error" in record:
            return None
        cells = [record["path"], record["caption"]]
        cells += _detail_cells(record) if self.details else ()
        return "\t".join(map(printable, cells))

    def parse(self, row: str) -> Record:
        path, caption, *rest = row.split("\t")
        return {"path": path, "caption": caption, "rest": rest}

    def stored_path(self, path: str) -> str:
        return printable(path)


class Csv(Format):
    name, row_end = "csv", "\r\n"

    def __init__(self, details: bool) -> None:
        super().__init__(details)
        self.header = "path,caption,score,error" + ",keywords,confidence" * details + self.row_end

    def render(self, record: Record) -> str:
        cells = [record.get(name, "") for name in ("path", "caption", "score", "error")]
        cells += _detail_cells(record) if self.details else ()
        csv.writer(out := io.StringIO()).writerow(map(_as_text, cells))
        return out.getvalue().removesuffix(self.row_end)

    def parse(self, row: str) -> Record:
        try:
            path, caption, *rest = cells = next(csv.reader([row], strict=True))
        except csv.Error as error:
            raise ValueError(error) from error
        if {"path", "caption"} <= {cell.strip().lower() for cell in cells}:
            raise ValueError("its columns have been changed")
        columns = enumerate(rest, 2)
        others = {"error" if index == 3 else str(index): cell for index, cell in columns if cell}
        return {"path": path} | ({"caption": caption} if caption else {}) | others

    def stored_path(self, path: str) -> str:
        return str(_as_text(path))


def _detail_cells(record: Record) -> tuple[str, float | str]:
    confidence = record.get("confidence")
    return ", ".join(record.get("keywords", ())), "" if confidence is None else confidence


def _as_text(cell: str | float) -> str | float:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and (
        cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@＝＋－＠"))  # noqa: RUF001
    )
    return f"'{cell}" if is_formula else cell


FORMATS = {form.name: form for form in (Text, Format, Json, Csv, Coco, Parquet)}
