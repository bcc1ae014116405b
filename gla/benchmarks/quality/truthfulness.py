"""Whether captions and keywords tell the truth of their photos. Shares are in percent."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gla.benchmarks.quality.metrics import Estimate, Floats, resamples
from gla.core.files import read_json
from gla.core.mentions import is_name_of, mentions
from gla.core.words import split_words
from gla.errors import GlaError

Objects: TypeAlias = Mapping[str, Sequence[str]]  # each object, with the words that also mean it
Measure: TypeAlias = Callable[[Floats], float]  # of how many times each photo is drawn, [N]

AGREEING_REFERENCES = 3
CALIBRATION_BINS = 10
TERMS = {
    "invents": "The percentage of captions that name a listed object for which no reference has "
    "any word.",
    "misses": f"Of the listed objects that {AGREEING_REFERENCES} or more references name, the "
    "percentage for which the caption has no word.",
    "length": "The mean number of words in a caption.",
    "subject in caption": "The percentage of captions that hold a name of the photo's subject.",
    "subject in keywords": "The percentage of photos with such a name among their keywords.",
    "confidence AUC": "The area under the ROC curve, times 100: how often a caption that names "
    "the subject has a higher confidence than one that does not.",
    "confidence ECE": "The expected calibration error, times 100: the mean gap between confidence "
    f"and the share that name the subject, in {CALIBRATION_BINS} bins of equal width.",
    "keyword precision": "Of the keywords that are names of classes, the percentage whose class "
    "is annotated in the photo.",
}


def read_objects(path: Path) -> Objects:
    objects = read_json(path, GlaError)
    if not isinstance(objects, dict) or not objects:
        raise GlaError(f'{path}: a list of objects has the form {{"dog": ["dog", "puppy"], ...}}')
    for name, words in objects.items():
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise GlaError(f"{path}: {name!r} has {words!r:.40}, which is not a list of words")
    return objects


def invented_objects(objects: Objects, caption: str, references: Sequence[str]) -> list[str]:
    return [
        name
        for name, words in objects.items()
        if mentions(caption, name) and not any(mentions(text, name, *words) for text in references)
    ]


def object_scores(
    references: Sequence[Sequence[str]], captions: Sequence[str], objects: Objects
) -> Estimate:
    invents, missed, agreed = [], [], []
    for caption, texts in zip(captions, references, strict=True):
        invents.append(bool(invented_objects(objects, caption, texts)))
        named = [o for o in objects if sum(mentions(t, o) for t in texts) >= AGREEING_REFERENCES]
        missed.append(sum(not mentions(caption, name, *objects[name]) for name in named))
        agreed.append(len(named))
    lengths = np.array([len(split_words(caption)) for caption in captions])
    measures = {
        "invents": _percentage(invents),
        "misses": _percentage(missed, agreed),
        "length": lambda drawn: drawn @ lengths / drawn.sum(),
    }
    return _estimate(measures, len(captions))


def subject_scores(
    names: Sequence[Sequence[str]],
    captions: Sequence[str],
    keywords: Sequence[Sequence[str]],
    confidences: Sequence[float | None],
) -> Estimate:
    """`names` has those that count for each photo's subject."""
    is_named = np.array([mentions(text, *own) for text, own in zip(captions, names, strict=True)])
    measures = {"subject in caption": _percentage(is_named)}
    if any(keywords):
        pairs = zip(keywords, names, strict=True)
        measures["subject in keywords"] = _percentage(
            [any(mentions(word, *own) for word in words) for words, own in pairs]
        )
    if None not in confidences:
        measures["confidence AUC"] = _area_under_roc(np.array(confidences), is_named)
        measures["confidence ECE"] = _calibration_error(np.array(confidences), is_named)
    return _estimate(measures, len(captions))


def keyword_scores(
    present: Sequence[Collection[str]], keywords: Sequence[Sequence[str]], classes: Collection[str]
) -> Estimate:
    """`present` has those of `classes` that are in each photo."""

    def count(words: Sequence[str], names: Collection[str]) -> int:
        return sum(any(is_name_of(word, name) for name in names) for word in words)

    right = [count(words, names) for words, names in zip(keywords, present, strict=True)]
    if not any(judged := [count(words, classes) for words in keywords]):
        raise GlaError("no keyword is the name of a class; does this model give keywords?")
    return _estimate({"keyword precision": _percentage(right, judged)}, len(keywords))


def _percentage(parts: ArrayLike, wholes: ArrayLike = 1) -> Measure:
    part, whole = np.broadcast_arrays(parts, wholes)
    return lambda drawn: 100 * (drawn @ part) / (drawn @ whole)


def _area_under_roc(confidences: Floats, is_right: Floats) -> Measure:
    """A tie counts as half."""
    _, ranks = np.unique(confidences, return_inverse=True)

    def measure(drawn: Floats) -> float:
        right, wrong = (np.bincount(ranks, drawn * side) for side in (is_right, 1 - is_right))
        return float(100 * right @ (wrong.cumsum() - wrong / 2) / (right.sum() * wrong.sum()))

    return measure


def _calibration_error(confidences: Floats, is_right: Floats) -> Measure:
    bins = np.minimum((confidences * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    gaps = confidences - is_right
    return lambda drawn: 100 * np.abs(np.bincount(bins, drawn * gaps)).sum() / drawn.sum()


def _estimate(measures: Mapping[str, Measure], photos: int) -> Estimate:
    """Without the measures that these photos leave undefined, such as a share of no objects."""
    with np.errstate(invalid="ignore"):
        values = {name: measure(np.ones(photos)) for name, measure in measures.items()}
        names = tuple(name for name, value in values.items() if not np.isnan(value))
        resampled = [[measures[name](drawn) for name in names] for drawn in resamples(photos)]
    return Estimate(np.array([values[name] for name in names]), np.array(resampled), names=names)
