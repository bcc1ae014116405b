from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from gla.core.search import SearchOptions
from gla.model.encoders.base import Encoding
from gla.parity.decoder import ReferenceDecoder, first_parting
from gla.parity.encoder import compare_encodings
from gla.parity.sample import Photo
from gla.parity.tally import Tally, faults_among
from gla.runtime.protocols import Encoded
from tests.support.tiny import make_decoder, make_features


class Choosing(nn.Module):
    """An encoder whose one choice is between two scores that are `gap` apart."""

    config = SimpleNamespace(score_threshold=0.5)

    def __init__(self, gap):
        super().__init__()
        self.scores = nn.Linear(1, 2)
        self.scores.weight.data[:], self.scores.bias.data[:] = 0, torch.tensor([1, 1 + gap])

    def forward(self, pixels):
        scores, chosen = self.scores(torch.zeros(1, 1)).topk(1)
        return Encoding(scores, scores > 0, scores, chosen, scores)


def encoding(objects, scores, nouns=()):
    """One photo's, of the numbered `objects` and rows without a box."""
    scores, objects = np.array(scores), np.array(objects, int)
    boxes = np.random.default_rng(0).random((30, 4))
    mask = np.array([1, *scores, *[1] * len(nouns)]) >= 0.5
    rows, keywords = np.eye(30)[[0, *objects, *nouns]], np.array([4, 2, -1])
    return Encoded(rows, mask, boxes[objects], objects, scores, keywords, np.array([0.0, 2, -1]))


def outcome(reference, found, precision="fp32", photos=1, gap=0.01):
    """The first check that fails, or else whether a near-tie excused the photo."""
    tally, photo = (
        Tally("", precision),
        Photo("", np.random.default_rng(0).integers(256, size=(8, 8, 3))),
    )
    for _ in range(photos):
        is_near_tie = compare_encodings(Choosing(gap), photo, reference, found, tally)
    return next((fault["what"] for fault in faults_among(tally.checks())), is_near_tie)


UNMATCHED = "unmatched objects and nouns"
SOUND = encoding([1, 2], [0.9, 0.7], [5, 6, 7])


def test_objects_nouns_and_keywords_are_compared_as_sets():
    reordered = encoding([2, 1], [0.7, 0.9], [6, 5, 7])._replace(keywords=np.array([2, 4, -1]))
    assert outcome(SOUND, reordered) is False


@pytest.mark.parametrize(
    ("what", "found"),
    [
        (UNMATCHED, encoding([3, 2], [0.9, 0.7], [5, 6, 7])),
        (UNMATCHED, encoding([1, 2], [0.9, 0.698], [5, 6, 7])),
        (UNMATCHED, SOUND._replace(labels=np.array([1, 5]))),
        (UNMATCHED, SOUND._replace(features=SOUND.features[[0, 2, 1, 3, 4, 5]])),
        ("wrongly masked rows", SOUND._replace(mask=np.arange(6) != 2)),
        ("wrongly masked rows", SOUND._replace(mask=np.arange(6) != 5)),
        (UNMATCHED, encoding([1, 2], [0.9, 0.7], [5, 6, 8])),
        (UNMATCHED, SOUND._replace(keywords=np.array([4, -1, -1]))),
        ("largest error of a word's support", SOUND._replace(support=SOUND.support * 1.01)),
    ],
)
def test_in_fp32_a_difference_is_a_fault_unless_the_reference_has_a_near_tie(what, found):
    assert outcome(SOUND, found) == what
    assert outcome(SOUND, found, gap=1e-5) is True
    assert outcome(SOUND, found, gap=0) is True


def test_no_near_tie_excuses_the_scene_row():
    found = SOUND._replace(features=SOUND.features * 1.01)
    assert outcome(SOUND, found, gap=0) == "largest scene row error"


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_below_fp32_a_few_rows_may_change_but_not_most(precision):
    reference = encoding(range(1, 11), [0.9] * 10, range(20, 25))
    few = encoding([*range(1, 10), 11], [0.9] * 10, [*range(20, 24), 25])
    assert outcome(reference, few, precision, photos=4) is False
    nowhere = reference._replace(boxes=reference.boxes + 2)
    assert outcome(reference, nowhere, precision, photos=4) == UNMATCHED


def preferring(word, margin):
    decoder, vocabulary = make_decoder()
    with torch.no_grad():
        decoder.output.weight[[5, 6]] = 0
        decoder.output.bias[[5, 6]] = 30
        decoder.output.bias[word] += margin
    return ReferenceDecoder(decoder, vocabulary)


@pytest.mark.parametrize("options", [SearchOptions(1, 1, 3), SearchOptions(2, 1, 1)])
@pytest.mark.parametrize("margin", [5e-4, 2e-3])
def test_searches_part_by_the_references_scores_of_the_two_choices(options, margin):
    photo, reference, other = make_features(0, 1), preferring(5, margin), preferring(6, 1)
    calls = (partial(call, *photo) for call in (reference.search, other.search, reference.score))
    assert first_parting(*calls, options) == (0, pytest.approx(margin, abs=2e-5))
