import shutil

import numpy as np
import pytest

import gla
from gla.bundle.probe import Probe
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.runtime.onnx_encoder import OnnxEncoder
from tests.support.stored import KEYWORD_BUNDLE

OBJECTS = 10
ROWS = np.random.default_rng(0).standard_normal((2, 16, 32), dtype=np.float32)
PROBE = Probe(np.zeros((2, 1, 1, 3), np.uint8), ROWS, np.ones((2, 16), bool))


def test_the_stored_bundle_passes_its_probe():
    bundle = open_bundle(KEYWORD_BUNDLE)
    probe = bundle.read_probe()
    found = OnnxEncoder(bundle, 1).encode(probe.pixels)
    assert probe.fault(found.features, found.mask, OBJECTS, "fp32") is None
    assert "scene row" in probe.fault(found.features[::-1], found.mask[::-1], OBJECTS, "fp32")


def test_near_ties_may_reorder_swap_and_mask_rows():
    features, mask = ROWS[:, [0, *range(10, 0, -1), *range(15, 10, -1)]] * 1.01, PROBE.mask.copy()
    features[:, [1, 2, 15]], mask[:, 3] = 1, False
    assert PROBE.fault(features, mask, OBJECTS, "fp16") is None


@pytest.mark.parametrize(
    ("rows", "factor", "fault"),
    [
        (np.s_[1, 0], 1.06, "its scene row is off by more than 5.0%"),
        (np.s_[:, 1:7], 1.06, "only 8 of 20 object rows are within 5.0%"),
        (np.s_[:, 11:], 1.06, "only 0 of 10 other rows are within 5.0%"),
        (np.s_[1, 9, 3], np.nan, "its features hold NaN or infinity"),
    ],
)
def test_each_kind_of_row_is_judged_alone(rows, factor, fault):
    features = ROWS.copy()
    features[rows] *= factor
    assert PROBE.fault(features, PROBE.mask, OBJECTS, "fp16") == fault


def test_right_rows_that_are_masked_do_not_count():
    mask = PROBE.mask.copy()
    mask[:, 1:11] = False
    assert "only 0 of 20 object rows" in PROBE.fault(ROWS, mask, OBJECTS, "fp32")


def test_a_probe_of_another_model_is_refused(tmp_path):
    folder = shutil.copytree(KEYWORD_BUNDLE, tmp_path / "bundle")
    manifest = open_bundle(folder).manifest
    PROBE.write(folder)
    seal(folder, manifest)
    with pytest.raises(gla.BundleError, match=r"probe\.safetensors: does not fit the manifest"):
        open_bundle(folder).read_probe()
