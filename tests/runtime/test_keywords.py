import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

import gla
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from tests.support.pictures import pictures
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE
from tests.support.tiny import make_features, make_keyword_model

PHOTOS = pictures(6, size=(48, 48))


@pytest.mark.parametrize("options", [{}, {"min_length": 0, "beam_size": 16}])
def test_keywords_and_confidence_are_the_references(options):
    encoder = make_keyword_model().encoder
    expected, weights = encoder(torch.tensor(np.stack(PHOTOS))).numpy(), encoder.confidence
    assert (expected.keywords == -1).any()
    results = gla.Captioner(KEYWORD_BUNDLE, "cpu").caption(PHOTOS, **options)
    assert len({result.keywords for result in results}) > 1
    for result, keywords, support in zip(results, expected.keywords, expected.support, strict=True):
        for caption in (result, *result.alternatives):
            assert caption.keywords == tuple(encoder.label_names[k] for k in keywords if k != -1)
            logit, said = weights["bias"], support[list(caption.tokens)]
            if caption.words:
                logit += weights["best"] * max(0, said.max()) + weights["worst"] * min(
                    0, said.min()
                )
                logit += weights["word_score"] * np.mean(caption.word_scores)
            assert caption.confidence == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-4)


def test_a_model_that_cannot_give_them_leaves_them_empty_and_so_do_features():
    features, mask = make_features(0, 1)
    for caption in (
        gla.Captioner(BUNDLE, "cpu").caption(PHOTOS[0]),
        gla.Captioner(KEYWORD_BUNDLE, "cpu").caption_features(features[0], mask[0]),
    ):
        assert (caption.keywords, caption.confidence) == ((), None)


def test_support_that_is_not_finite_fails_its_photo(tmp_path):
    folder = shutil.copytree(KEYWORD_BUNDLE, tmp_path / "bundle")
    manifest, model = open_bundle(folder).manifest, onnx.load(folder / "encoder.onnx")
    (last,) = (node for node in model.graph.node if node.output == ["support"])
    last.op_type = "Sqrt"
    onnx.save(model, folder / "encoder.onnx")
    seal(folder, manifest)
    with pytest.raises(gla.PhotoError, match="the encoder gave NaN"):
        gla.Captioner(folder, "cpu").caption(PHOTOS[0])


def test_the_fingerprint_covers_the_weights_of_the_confidence():
    manifest = open_bundle(KEYWORD_BUNDLE).manifest
    other = replace(manifest, confidence=manifest.confidence | {"bias": 2.0})
    assert other.fingerprint != manifest.fingerprint
