"""What a job writes for each photo, and what it asks of an output format."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeAlias

from gla.core.results import Caption, FailedCaption

DETAILS = ("word_scores", "cut_off", "objects", "alternatives")


class Outcome(NamedTuple):
    """As much of a result as output files hold."""

    text: str = ""
    score: float = 0.0
    error: str | None = None
    details: dict[str, Any] | None = None  # JSON values, under the names DETAILS

    @classmethod
    def of(cls, result: Caption | FailedCaption, *, details: bool) -> "Outcome":
        if isinstance(result, FailedCaption):
            return cls(error=str(result.error))
        return cls(result.text, result.score, details=_details_of(result) if details else None)


Row: TypeAlias = tuple[str, Outcome]


class Packing(NamedTuple):
    """For a file that cannot grow by the row. Rows go to a journal, which is packed at the end."""

    pack: Callable[[Iterable[Row], Path, bool], None]  # the flag: with columns for the details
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
    holds_details: bool = False
    holds_only_ids: bool = False  # which two photos may share, so the job file keeps their paths


def record_of(path: str, outcome: Outcome) -> dict[str, Any]:
    if outcome.error:
        return {"path": path, "error": outcome.error}
    record = {"path": path, "caption": outcome.text, "score": round(outcome.score, 6)}
    return record | (outcome.details or {})


def row_of(record: object) -> Row:
    match record:
        case {"path": str(path), "error": str(error)} if error:
            return path, Outcome(error=error)
        case {"path": str(path), "caption": str(text), "score": float(score) | int(score), **rest}:
            details = {name: rest[name] for name in DETAILS if name in rest}
            return path, Outcome(text, score, details=details or None)
    raise ValueError("it has no path with a caption and a score, or with an error")


def _details_of(caption: Caption) -> dict[str, Any]:
    def of_words(one: Caption) -> dict[str, Any]:
        return {"word_scores": [round(s, 6) for s in one.word_scores], "cut_off": one.cut_off}

    return of_words(caption) | {
        "objects": [
            {"label": o.label, "score": round(o.score, 6), "box": [round(x, 2) for x in o.box]}
            for o in caption.objects
        ],
        "alternatives": [
            {"caption": other.text, "score": round(other.score, 6), **of_words(other)}
            for other in caption.alternatives
        ],
    }
