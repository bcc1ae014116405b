"""libgla runs the fused encoder as the Python package does."""

import shutil

import pytest

import gla
from gla.bundle.manifest import FUSED_LAYERS
from tests.capi.binding import Captioner, Refusal, assert_same
from tests.capi.bundles import add_keywords, edit_manifest
from tests.capi.test_captions import in_python
from tests.support.fused import fused_bundle
from tests.support.pictures import pictures
from tests.support.stored import DATA

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture
def bundle(tmp_path):
    return fused_bundle(tmp_path / "bundle")


def test_it_is_named_and_gives_pythons_results(bundle):
    photos = pictures(5, (48, 48))
    with Captioner(bundle, threads=2) as captioner, gla.Captioner(bundle, "cpu") as pythons:
        assert captioner.info["encoder"] == pythons.backend.encoder
        assert_same(captioner.caption(photos), in_python(bundle, photos))
    with Captioner(bundle, encoder="GLA_ENCODER_ONNX_CPU") as plain:
        assert plain.info["encoder"] == "onnxruntime-cpu"


def test_it_gives_pythons_keywords_and_confidence(tmp_path):
    bundle = shutil.copytree(DATA / "format-3" / "fused-int8", tmp_path / "bundle")
    add_keywords(bundle)
    photos = pictures(5, (48, 48))
    with Captioner(bundle, threads=2) as captioner, gla.Captioner(bundle, "cpu") as pythons:
        assert captioner.info["encoder"] == pythons.backend.encoder
        found = captioner.caption(photos)
    assert_same(found, in_python(bundle, photos))
    assert all(result.keywords for result in found)
    assert len({result.captions[0].confidence for result in found}) == len(photos)


def test_unsound_layers_are_a_bad_bundle(bundle):
    (bundle / FUSED_LAYERS).write_bytes((bundle / FUSED_LAYERS).read_bytes()[:5000])
    edit_manifest(bundle)
    with pytest.raises(Refusal, match="not a sound fused network"):
        Captioner(bundle)
