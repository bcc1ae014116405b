"""What a job writes for each photo."""

from collections.abc import Generator
from typing import Any, TypeAlias

from gla.core.results import Caption, FailedCaption

Record: TypeAlias = dict[str, Any]  # a path with a caption or an error, as JSON lines have it
Rows: TypeAlias = Generator[Record, None, None]
DETAILS = ("keywords", "confidence", "word_scores", "cut_off", "objects", "alternatives")


def record_of(path: str, result: Caption | FailedCaption, *, details: bool) -> Record:
    if isinstance(result, FailedCaption):
        return {"path": path, "error": str(result.error)}
    record = {"path": path, "caption": result.text, "score": round(result.score, 6)}
    return record | (_details_of(result) if details else {})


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
