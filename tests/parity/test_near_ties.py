from functools import partial

import numpy as np
import pytest
import torch

from gla.core.search import SearchOptions
from gla.parity.decoder import ReferenceDecoder, first_parting
from gla.parity.encoder import differences
from gla.parity.limits import LIMITS
from gla.parity.report import Run
from gla.runtime.protocols import Encoded
from tests.support.tiny import make_decoder, make_features


def encoding(objects, scores, boxless=()):
    """One photo's, of the numbered `objects` and rows without a box."""
    scores, objects = np.array(scores), np.array(objects, int)
    boxes = np.random.default_rng(0).random((30, 4))
    mask = np.array([1, *scores, *[1] * len(boxless)]) >= 0.5
    return Encoded(np.eye(30)[[0, *objects, *boxless]], mask, boxes[objects], objects, scores)


def judged(reference, found, precision="fp32", photos=1):
    """The report's row, with the first stage at fault."""
    run = Run("encoder", "decoder", precision, precision)
    for photo in range(photos):
        run.tally.record(str(photo), differences(reference, found, 0.5, LIMITS[precision]))
    row, findings = run.judge()
    return row | {"stage": findings[0].stage if findings else None}


def outcome(*arguments, **options):
    row = judged(*arguments, **options)
    return row["stage"], row["object_near_ties"]


def test_objects_and_rows_without_a_box_are_compared_as_sets():
    reference = encoding([1, 2], [0.9, 0.8999], [5, 6, 7])
    assert outcome(reference, encoding([2, 1], [0.9, 0.8999], [6, 5, 7])) == (None, 0)


@pytest.mark.parametrize(
    ("reference", "found"),
    [
        (encoding([1, 2], [0.9, 0.7]), encoding([1, 3], [0.9, 0.7001])),
        (encoding([1, 2], [0.9, 0.5001]), encoding([1, 2], [0.9, 0.4999])),
        (encoding([], [], [5, 6, 7]), encoding([], [], [5, 6, 8])),
    ],
    ids=["last place", "threshold", "last row without a box"],
)
def test_a_near_tie_is_no_fault_unless_most_photos_have_one(reference, found):
    assert outcome(reference, found) == (None, 1)
    assert outcome(reference, found, photos=5) == ("objects", 5)


SOUND = encoding([1, 2], [0.9, 0.7], [5, 6, 7])


@pytest.mark.parametrize(
    ("stage", "found"),
    [
        ("objects", encoding([3, 2], [0.9, 0.7], [5, 6, 7])),
        ("objects", encoding([1, 3], [0.9, 0.6], [5, 6, 7])),
        ("objects", encoding([1, 2], [0.9, np.nan], [5, 6, 7])),
        ("objects", SOUND._replace(labels=np.array([1, 5]))),
        ("masks", SOUND._replace(mask=np.arange(6) != 2)),
        ("masks", SOUND._replace(mask=np.arange(6) != 5)),
        ("features", encoding([1, 2], [0.9, 0.7], [8, 6, 7])),
        ("features", encoding([1, 2], [0.9, 0.7], [5, 8, 9])),
        ("features", SOUND._replace(features=SOUND.features * (np.arange(6) != 5)[:, None])),
    ],
)
def test_any_other_difference_is_a_fault_in_fp32(stage, found):
    assert judged(SOUND, found)["stage"] == stage


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_below_fp32_a_few_rows_may_change_but_not_most(precision):
    reference = encoding(range(1, 11), [0.9] * 10, range(20, 25))
    few = encoding([*range(1, 10), 11], [0.9] * 10, [*range(20, 24), 25])
    row = judged(reference, few, precision)
    assert (row["stage"], row["unmatched_objects"], row["objects"]) == (None, 1, 10)
    assert row["largest_differences"]["features"] == pytest.approx(2**0.5)  # an unmatched row's
    others = encoding(range(1, 11), [0.9] * 10, range(25, 30))
    assert judged(reference, others, precision, photos=4)["stage"] == "features"
    nowhere = reference._replace(boxes=reference.boxes + 2)
    assert judged(reference, nowhere, precision, photos=2)["stage"] == "objects"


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
