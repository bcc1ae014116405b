"""COCO's seven caption metrics, from pycocoevalcap, and how they vary with the choice of photos."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from gla.benchmarks.quality.java_tools import Meteor, tokenize
from gla.errors import GlaError

Floats: TypeAlias = NDArray[np.float64]

METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
RESAMPLES = 1000
_ORDERS = 4  # of BLEU's n-grams


@dataclass(frozen=True)
class Estimate:
    values: Floats  # [names]
    resampled: Floats  # [RESAMPLES, names], NaN where a resample leaves a figure undefined
    names: tuple[str, ...] = field(default=METRICS, kw_only=True)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired, since sets of one size are resampled alike."""
        return Estimate(
            self.values - other.values, self.resampled - other.resampled, names=self.names
        )

    def scores(self) -> dict[str, float]:
        return dict(zip(self.names, self.values.tolist(), strict=True))

    def intervals(self) -> dict[str, list[float]]:
        """The bootstrap's 95% percentile interval of each."""
        bounds = np.nanpercentile(self.resampled, [2.5, 97.5], axis=0)
        return dict(zip(self.names, bounds.T.tolist(), strict=True))


@dataclass(frozen=True)
class Scored(Estimate):
    cider: Floats  # [N], of each photo


def joined(estimates: Sequence[Estimate]) -> Estimate:
    """Several kinds of figure for the same photos."""
    return Estimate(
        np.hstack([each.values for each in estimates]),
        np.hstack([each.resampled for each in estimates]),
        names=tuple(name for each in estimates for name in each.names),
    )


def score(references: Sequence[Sequence[str]], systems: Sequence[Sequence[str]]) -> list[Scored]:
    """Each system has one caption for each photo, and each photo at least one reference."""
    tokens = iter(tokenize([*itertools.chain(*references), *itertools.chain(*systems)]))
    truths = [list(itertools.islice(tokens, len(texts))) for texts in references]
    if not any(map(any, truths)):
        raise GlaError("the references hold no word that pycocoevalcap's tokenizer knows")
    with contextlib.closing(Meteor()) as meteor:
        return [
            _score_one(truths, list(itertools.islice(tokens, len(captions))), meteor)
            for captions in systems
        ]


def _score_one(references: list[list[str]], captions: list[str], meteor: Meteor) -> Scored:
    pairs = list(zip(captions, references, strict=True))
    by_photo = dict(enumerate(references)), {i: [text] for i, text in enumerate(captions)}
    bleu, _ = Bleu(_ORDERS).compute_score(*by_photo, verbose=0)
    rouge, each_rouge = Rouge().compute_score(*by_photo)
    cider, each_cider = Cider().compute_score(*by_photo)
    meteor_counts = np.array([meteor.counts(*pair) for pair in pairs])
    values = np.array([*bleu, meteor.scores(meteor_counts)[1], rouge, cider])

    # BLEU and METEOR are not means over photos, so it is their counts that are resampled.
    # CIDEr keeps the word weights of the whole set.
    resampled = np.column_stack(
        [
            _bleu(_resampled_sums(np.array([_bleu_counts(*pair) for pair in pairs], float))),
            meteor.scores(_resampled_sums(meteor.summable(meteor_counts)))[0],
            _resampled_sums(np.column_stack([each_rouge, each_cider])) / len(pairs),
        ]
    )
    return Scored(100 * values, 100 * resampled, 100 * each_cider)


def resamples(photos: int) -> Iterator[Floats]:
    """How many times each photo is drawn, [photos]. Seeded, so that every call draws alike."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(photos, size=photos), minlength=photos).astype(float)


def _resampled_sums(rows: Floats) -> Floats:
    """[N, K] to [RESAMPLES, K]."""
    return np.array([drawn @ rows for drawn in resamples(len(rows))])


def _bleu_counts(caption: str, references: list[str]) -> list[int]:
    found = cook_test(caption, cook_refs(references), eff="closest")
    return [*found["correct"], *found["guess"], found["testlen"], found["reflen"]]


def _bleu(counts: Floats) -> Floats:
    """[R, 10] to [R, 4], with pycocoevalcap's guards against zero."""
    correct, guessed, length, wanted = np.split(counts, [_ORDERS, 2 * _ORDERS, -1], axis=1)
    precisions = np.cumprod((correct + 1e-15) / (guessed + 1e-9), axis=1)
    brevity = np.exp(np.minimum(0, 1 - (wanted + 1e-9) / (length + 1e-15)))
    return np.asarray(precisions ** (1 / np.arange(1, _ORDERS + 1)) * brevity)
