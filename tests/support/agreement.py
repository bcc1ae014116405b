"""Holding a fused decoder to the reference."""

import numpy as np

from gla.parity.decoder import check_same_or_near_tie, compare_forced
from gla.parity.limits import LIMITS, Tally


def assert_agrees(reference, decoder, features, mask, options, limits=LIMITS["fp32"]):
    """The gate's own comparison, but over whole beams, their scores and their attention."""
    tally = Tally(limits)
    words = np.random.default_rng(0).integers(len(reference.vocabulary), size=(len(mask), 3))
    forced = (side.force(features, mask, words) for side in (reference, decoder))
    compare_forced(*forced, tally, [f"photo {i}" for i in range(len(mask))])

    beams = (side.search(features, mask, options) for side in (reference, decoder))
    for i, (expected, found) in enumerate(zip(*beams, strict=True)):
        expected, found = ({(h.tokens, h.cut_off): h for h in beam} for beam in (expected, found))
        if expected.keys() != found.keys():
            photo = features[i, None], mask[i, None]
            check_same_or_near_tie(reference, decoder, photo, photo, options, tally, f"photo {i}")
        for key in expected.keys() & found.keys():
            assert abs(expected[key].score - found[key].score) <= limits.log_probabilities
            np.testing.assert_allclose(
                found[key].attention, expected[key].attention, atol=limits.attention
            )


def assert_forced_agree(expected, found, limits):
    for stage in ("attention", "log_probabilities"):
        difference = np.abs(getattr(expected, stage) - getattr(found, stage)).max()
        assert difference <= getattr(limits, stage), stage
