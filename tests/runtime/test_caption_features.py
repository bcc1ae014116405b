import numpy as np
import pytest

import gla
from gla.bundle.reader import open_bundle
from gla.photos.pixels import load_pixels
from gla.runtime.onnx_encoder import OnnxEncoder
from tests.support.pictures import pictures
from tests.support.stored import BUNDLE


@pytest.fixture(scope="module")
def captioner():
    return gla.Captioner(BUNDLE, "cpu", batch_size=2)


@pytest.fixture(scope="module")
def encoded():
    bundle = open_bundle(BUNDLE)
    squares = [load_pixels(photo, bundle.manifest.image_size).square for photo in pictures(5)]
    return OnnxEncoder(bundle, 1).encode(np.stack(squares))


@pytest.mark.parametrize("decoder", ["fused", "onnx"])
def test_a_photos_features_give_its_caption(captioner, encoded, decoder):
    from_features = gla.Captioner(BUNDLE, "cpu", decoder=decoder, batch_size=2).caption_features
    found = from_features(encoded.features, encoded.mask, beam_size=2)
    expected = captioner.caption(pictures(5), beam_size=2)
    for ours, theirs, mask in zip(found, expected, encoded.mask, strict=True):
        assert (ours.tokens, ours.objects, len(ours.alternatives)) == (theirs.tokens, (), 1)
        assert ours.score == pytest.approx(theirs.score, abs=1e-4)
        np.testing.assert_allclose(ours.attention[:, mask], theirs.attention, atol=1e-4)
        assert not ours.attention[:, ~mask].any()


def test_any_layout_type_and_padding_gives_the_same(captioner, encoded):
    rows, mask = encoded.features[0], np.arange(11) < 4
    expected = captioner.caption_features(rows, mask)
    padded = np.where(mask[:, None], rows, np.nan)
    for same in (rows.astype(float), np.asfortranarray(rows), rows.tolist(), padded):
        assert captioner.caption_features(same, mask.astype(int)) == expected
    everything = captioner.caption_features(rows)
    assert everything == captioner.caption_features(rows, [True] * 11) != expected
    assert (captioner.caption_features(rows, [False] * 11).attention[:, 0] == 1).all()
    assert captioner.caption_features(encoded.features[:0]) == []


def test_features_that_are_not_finite_fail_alone(captioner, encoded):
    features = encoded.features.copy()
    features[3, 0, 0] = np.inf
    errors = [result.error and str(result.error) for result in captioner.caption_features(features)]
    assert errors == [None, None, None, "photo 3: its features hold NaN or infinity", None]
    with pytest.raises(gla.PhotoError, match="NaN or infinity"):
        captioner.caption_features(features[3])


@pytest.mark.parametrize(
    ("features", "mask", "message"),
    [
        (np.zeros((59, 11)), None, r"must be \[11, 59\] or \[photos, 11, 59\] .* not \[59, 11\]$"),
        (np.zeros((2, 4, 59)), None, "add rows of zeros, and mask them"),
        (np.zeros(59), None, r"not \[59\]"),
        (np.zeros((11, 59), int), None, "floating-point, not int64"),
        ([[0.0], [0.0, 1.0]], None, "must be an array"),
        (np.zeros((2, 11, 59)), np.ones(11), r"mask must be \[2, 11\]"),
        (np.zeros((11, 59)), np.full(11, -np.inf), "only True or 1"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(captioner, features, mask, message):
    with pytest.raises(gla.OptionError, match=message):
        captioner.caption_features(features, mask)
