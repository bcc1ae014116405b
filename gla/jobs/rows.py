"""What a job writes for each photo."""

from typing import Any, NamedTuple, TypeAlias

from gla.core.results import Caption, FailedCaption

DETAILS = ("keywords", "confidence", "word_scores", "cut_off", "objects", "alternatives")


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
Record: TypeAlias = dict[str, Any]  # a row as JSON has it


def record_of(path: str, outcome: Outcome) -> Record:
    if outcome.error:
        return {"path": path, "error": outcome.error}
    record = {"path": path, "caption": outcome.text, "score": round(outcome.score, 6)}
    return record | (outcome.details or {})


def row_of(record: Record) -> Row:
    if "error" in record:
        return record["path"], Outcome(error=record["error"])
    details = {name: record[name] for name in DETAILS if name in record}
    return record["path"], Outcome(record["caption"], record["score"], details=details or None)


def _details_of(caption: Caption) -> dict[str, Any]:
    def of_words(one: Caption) -> dict[str, Any]:
        return {"word_scores": [round(s, 6) for s in one.word_scores], "cut_off": one.cut_off}

    return {
        "keywords": list(caption.keywords),
        "confidence": None if caption.confidence is None else round(caption.confidence, 6),
        **of_words(caption),
        "objects": [
            {"label": o.label, "score": round(o.score, 6), "box": [round(x, 2) for x in o.box]}
            for o in caption.objects
        ],
        "alternatives": [
            {"caption": other.text, "score": round(other.score, 6), **of_words(other)}
            for other in caption.alternatives
        ],
    }
