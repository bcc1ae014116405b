"""What a job writes for each photo, and what it asks of an output format."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO, TypeAlias

from gla.core.results import Caption, FailedCaption


class Outcome(NamedTuple):
    """As much of a result as output files hold."""

    text: str = ""
    score: float = 0.0
    error: str | None = None

    @classmethod
    def of(cls, result: "Result") -> "Outcome":
        return cls(error=str(result.error)) if result.error else cls(result.text, result.score)


Result: TypeAlias = Caption | FailedCaption | Outcome
Row: TypeAlias = tuple[str | Path, Result]


class Packing(NamedTuple):
    """For a file that cannot grow by the row. Rows go to a journal, which is packed at the end."""

    pack: Callable[[Iterable[Row], Path], None]
    unpack: Callable[[Path], Iterator[Row]]


class Format(NamedTuple):
    name: str
    write: Callable[[Iterable[Row], TextIO], None]
    # One record back to its row, or to None if it is a header. ValueError if it is torn or damaged.
    parse: Callable[[str], Row | None]
    # A path as `parse` returns it. Applying this twice changes nothing more.
    stored_path: Callable[[str], str] = str
    quotes_line_breaks: bool = False
    packing: Packing | None = None


def record_of(path: str | Path, result: Result) -> dict[str, str | float]:
    if result.error:
        return {"path": str(path), "error": str(result.error)}
    return {"path": str(path), "caption": result.text, "score": round(result.score, 6)}


def row_of(record: object) -> Row:
    match record:
        case {"path": str(path), "error": str(error)} if error:
            return path, Outcome(error=error)
        case {"path": str(path), "caption": str(text), "score": float(score) | int(score)}:
            return path, Outcome(text, score)
    raise ValueError("it has no path with a caption and a score, or with an error")
