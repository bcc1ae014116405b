import shutil

import pytest

import gla
from gla.core.files import sha256_of_file
from gla.photos.finding import sample_photos
from gla.zoo import bundles as default_model
from tests.support.stored import BUNDLE, ROOT, finish, run_python, start_python

# The real first use, but for the minutes of export, in which the other process must catch up.
FIRST_USE = """
    import logging, pathlib, shutil, sys, time, gla
    from gla.zoo import bundles as default_model

    def export(bundle, settings):
        while len(list(pathlib.Path(sys.argv[2]).iterdir())) < 2:
            time.sleep(0.01)
        print("exported")
        shutil.copytree(sys.argv[1], bundle.with_name("copy")).rename(bundle)

    class Arrival(logging.Handler):
        def emit(self, record):
            (pathlib.Path(sys.argv[2]) / sys.argv[3]).touch()
            print(record.getMessage(), file=sys.stderr)

    logging.getLogger("gla").addHandler(Arrival())
    default_model._export = export
    print(gla.Captioner(device="cpu").backend.device)
"""


def test_of_two_racing_first_uses_one_exports_and_later_ones_reuse_it(tmp_path):
    (arrivals := tmp_path / "arrivals").mkdir()
    racers = [start_python(FIRST_USE, BUNDLE, arrivals, name) for name in "ab"]
    results = sorted(map(finish, racers))
    assert [out for out, _ in results] == ["cpu\n", "exported\ncpu\n"]
    assert all("exporting the default model" in errors for _, errors in results)
    assert run_python(FIRST_USE, BUNDLE, arrivals, "c") == ("cpu\n", "")


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GLA_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(gla.GlaError, match="set GLA_CACHE_DIR"):
        gla.Captioner()


def test_a_damaged_cached_bundle_says_how_to_get_a_new_one(monkeypatch):
    monkeypatch.setattr(
        default_model,
        "_export",
        lambda bundle, _: shutil.copytree(BUNDLE, bundle, ignore=lambda *_: ["encoder.onnx"]),
    )
    with pytest.raises(gla.BundleError, match=r"encoder\.onnx.*delete .*default-"):
        gla.Captioner(device="cpu")


def test_the_model_card_is_of_the_shipped_weights():
    weights = default_model.DEFAULT_CHECKPOINT / "decoder.safetensors"
    assert weights.stat().st_size <= 20e6
    assert sha256_of_file(weights) in (ROOT / "docs" / "model-card.md").read_text()


@pytest.mark.slow
def test_the_default_model_captions_real_photos(default_bundle):
    photos = {path.stem: path for path in sample_photos()}
    subjects = {"chelsea": "cat", "coffee": "cup", "motorcycle_left": "motorcycle"}
    captions = gla.Captioner(default_bundle, "cpu").caption([photos[name] for name in subjects])
    for caption, subject in zip(captions, subjects.values(), strict=True):
        assert subject in caption.words
        assert subject in [found.label for found in caption.objects]
        assert not caption.cut_off
