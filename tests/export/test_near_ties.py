import numpy as np
import pytest
import torch

from gla import ParityError
from gla.core.search import SearchOptions
from gla.parity.decoder import ReferenceDecoder, check_same_or_near_tie
from gla.parity.encoder import compare_encodings
from gla.parity.limits import LIMITS, Tally
from gla.runtime.protocols import Encoded
from tests.support.tiny import make_decoder, make_features


def encoding(objects, scores):
    """One photo's, of the numbered `objects`."""
    random, scores = np.random.default_rng(0), np.array(scores)
    features, boxes = random.random((9, 6)), random.random((9, 4))
    return Encoded(
        features[[0, *objects]],
        np.array([1, *scores]) >= 0.5,
        boxes[objects],
        np.array(objects),
        scores,
    )


def compare(reference, bundle):
    return compare_encodings(reference, bundle, 0.5, Tally(LIMITS["fp32"]), "photo")


def test_objects_are_compared_as_sets():
    assert not compare(encoding([1, 2], [0.9, 0.8999]), encoding([2, 1], [0.9, 0.8999]))


def test_a_near_tie_for_the_last_place_or_at_the_threshold_is_no_fault():
    assert compare(encoding([1, 2], [0.9, 0.7]), encoding([1, 3], [0.9, 0.7001]))
    assert compare(encoding([1, 2], [0.9, 0.5001]), encoding([1, 2], [0.9, 0.4999]))


@pytest.mark.parametrize(
    "bundle",
    [
        encoding([3, 2], [0.9, 0.7]),
        encoding([1, 3], [0.9, 0.6]),
        encoding([1, 2], [0.9, np.nan]),
        encoding([1, 2], [0.9, 0.7])._replace(labels=np.array([1, 5])),
        encoding([1, 2], [0.9, 0.7])._replace(mask=np.array([True, True, False])),
    ],
)
def test_any_other_difference_in_objects_is_a_fault(bundle):
    with pytest.raises(ParityError, match="at the objects stage"):
        compare(encoding([1, 2], [0.9, 0.7]), bundle)


def preferring(word, margin):
    decoder, vocabulary = make_decoder()
    with torch.no_grad():
        decoder.output.weight[[5, 6]] = 0
        decoder.output.bias[[5, 6]] = 30
        decoder.output.bias[word] += margin
    return ReferenceDecoder(decoder, vocabulary)


@pytest.mark.parametrize("options", [SearchOptions(1, 1, 3), SearchOptions(2, 1, 1)])
def test_a_differing_word_is_a_near_tie_only_within_the_limit(options):
    photo, tally = make_features(0, 1), Tally(LIMITS["fp32"])
    check_same_or_near_tie(preferring(5, 5e-4), preferring(6, 1), photo, photo, options, tally, "x")
    assert tally.largest["near_tie"] == pytest.approx(5e-4, abs=2e-5)
    with pytest.raises(
        ParityError, match=r"tokens stage: at step 0 of x the choices are 0\.002 apart"
    ):
        check_same_or_near_tie(
            preferring(5, 2e-3), preferring(6, 1), photo, photo, options, tally, "x"
        )
