"""Holding a fused decoder to the reference."""

from functools import partial

import numpy as np

from gla.parity.decoder import first_parting
from gla.parity.limits import LIMITS


def assert_agrees(reference, decoder, features, mask, options, limits=LIMITS["fp32"]):
    """The gate's own comparison, but over whole beams, their scores and their attention."""
    words = np.random.default_rng(0).integers(len(reference.vocabulary), size=(len(mask), 3))
    sides = reference, decoder
    assert_forced_agree(*(side.force(features, mask, words) for side in sides), limits)

    beams = (side.search(features, mask, options) for side in sides)
    for i, (expected, found) in enumerate(zip(*beams, strict=True)):
        expected, found = ({(h.tokens, h.cut_off): h for h in beam} for beam in (expected, found))
        if expected.keys() != found.keys():
            photo = features[i, None], mask[i, None]
            searches = (partial(side.search, *photo) for side in sides)
            prefix = options.tokenised(reference.vocabulary).prefix
            _, gap = first_parting(
                *searches, partial(reference.score, *photo), options, len(prefix)
            )
            assert gap <= limits.near_tie
        for key in expected.keys() & found.keys():
            assert abs(expected[key].score - found[key].score) <= limits.log_probabilities
            np.testing.assert_allclose(
                found[key].attention, expected[key].attention, atol=limits.attention
            )


def assert_forced_agree(expected, found, limits):
    for stage, wanted in expected._asdict().items():
        assert np.abs(wanted - getattr(found, stage)).max() <= getattr(limits, stage), stage
