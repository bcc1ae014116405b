"""gla-caption's output formats. Each result is written as soon as it is known."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO, TypeAlias

from gla.errors import GlaError
from gla.runtime.results import Caption, FailedCaption

Results: TypeAlias = Iterable[tuple[Path, Caption | FailedCaption]]


def printable(text: object) -> str:
    """Control characters in a file's name must not start a new line or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def write_text(results: Results, out: TextIO) -> None:
    for path, result in results:
        if isinstance(result, Caption):
            out.write(f"{printable(path)}\t{printable(result.text)}\n")


def write_jsonl(results: Results, out: TextIO) -> None:
    for path, result in results:
        out.write(json.dumps(_record(path, result)) + "\n")


def write_csv(results: Results, out: TextIO) -> None:
    table = csv.DictWriter(out, ["path", "caption", "score", "error"])
    table.writeheader()
    for path, result in results:
        table.writerow({column: _as_text(cell) for column, cell in _record(path, result).items()})


def write_coco(results: Results, out: TextIO) -> None:
    out.write("[")
    separator = "\n"
    try:
        for path, result in results:
            if isinstance(result, Caption):
                out.write(
                    separator + json.dumps({"image_id": coco_id(path), "caption": result.text})
                )
                separator = ",\n"
    finally:  # an interrupted run still leaves valid JSON
        out.write("\n]\n")


WRITERS: dict[str, Callable[[Results, TextIO], None]] = {
    "text": write_text,
    "jsonl": write_jsonl,
    "csv": write_csv,
    "coco": write_coco,
}


def coco_id(path: Path) -> int:
    digits = path.stem[len(path.stem.rstrip("0123456789")) :]
    if not digits:
        raise GlaError(
            f"{path}: --format coco takes the image id from the digits that end a file's name, "
            "and this has none; use --format jsonl"
        )
    return int(digits)


def check_coco_ids(paths: Iterable[Path]) -> None:
    seen: dict[int, Path] = {}
    for path in paths:
        if (image_id := coco_id(path)) in seen:
            raise GlaError(f"{seen[image_id]} and {path} would both be COCO image {image_id}")
        seen[image_id] = path


def _record(path: Path, result: Caption | FailedCaption) -> dict[str, str | float]:
    if isinstance(result, FailedCaption):
        return {"path": str(path), "error": str(result.error)}
    return {"path": str(path), "caption": result.text, "score": round(result.score, 6)}


def _as_text(cell: str | float) -> str | float:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
