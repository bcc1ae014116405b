import dataclasses

import numpy as np
import pytest

from gla.kernels.cpu.decoder import instruction_sets
from gla.model.checkpoint import save_checkpoint
from gla.parity.tally import faults_among
from gla.runtime.onnx_decoder import OnnxDecoder
from gla.runtime.onnx_encoder import OnnxEncoder
from tests.support.stored import BUNDLE, DATA, TINY

INT8 = DATA / "format-2" / "bundle-int8"


@pytest.fixture
def check(bench, checkpoint_folder, photos):
    def run(*more, bundle=BUNDLE, checkpoint=checkpoint_folder, status=0):
        arguments = "--checkpoint", checkpoint, "--photos", photos, "--device", "cpu"
        return bench("parity", bundle, *arguments, *more, status=status)

    return run


def alter(monkeypatch, owner, name, change):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: change(original(*a, **k)))


def faults_of(result):
    return faults_among(result.saved["checks"])


@pytest.mark.parametrize("bundle", [BUNDLE, TINY / "bundle-fp16", INT8], ids=lambda path: path.name)
def test_a_sound_bundle_passes_on_every_back_end(check, photos, tmp_path, bundle):
    (photos / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    result = check("--html", tmp_path / "page.html", bundle=bundle)
    rows = result.saved["rows"]
    decoders = {"onnxruntime-cpu", *(f"fused-{name}" for name in instruction_sets())}
    assert {row["decoder"] for row in rows} == decoders
    assert {row["photos"] for row in rows} == {6}
    assert {check["result"] for check in result.saved["checks"]} == {"passed"}
    assert "its layers were not checked" in result.stderr  # an earlier release made these
    assert "not run: libgla" in result.stderr
    assert "left out" in result.stderr
    assert "broken.jpg" in result.stderr
    assert "Parity: no fault" in (tmp_path / "page.html").read_text()


def test_a_gpu_that_is_missing_is_reported_and_if_asked_for_is_an_error(check, monkeypatch):
    from gla.errors import NoGpuError
    from gla.kernels.cuda import gpu

    def no_driver():
        raise NoGpuError("no NVIDIA driver")

    monkeypatch.setattr(gpu, "_started_driver", no_driver)
    assert "not run: tensorrt: no NVIDIA driver" in check("--device", "auto", "--sample", 1).stderr
    assert "Error: no NVIDIA driver" in check("--device", "cuda", status=1).stderr


@pytest.mark.parametrize(
    ("stage", "owner", "name", "change"),
    [
        ("objects", OnnxEncoder, "encode", lambda e: e._replace(boxes=e.boxes + 0.01)),
        ("features", OnnxEncoder, "encode", lambda e: e._replace(features=e.features * 1.01)),
        ("features", OnnxEncoder, "encode", lambda e: e._replace(features=e.features * np.nan)),
    ],
)
def test_a_fault_before_the_decoder_is_found(check, monkeypatch, stage, owner, name, change):
    alter(monkeypatch, owner, name, change)
    result = check(status=1)
    assert f"parity failed at the {stage} stage" in result.stderr


@pytest.mark.parametrize("stage", ["attention", "log-probabilities"])
def test_a_decoders_fault_names_its_back_end_and_first_token(check, monkeypatch, stage):
    def spoil(forced):
        getattr(forced, stage.replace("-", "_"))[:, 1:] += 0.1
        return forced

    alter(monkeypatch, OnnxDecoder, "force", spoil)
    result = check(status=1)
    first, *_ = faults_of(result)
    assert (first["subject"], first["stage"]) == ("onnxruntime-cpu + onnxruntime-cpu", stage)
    assert "at token 1 of " in result.stderr


def test_a_wrong_search_is_a_fault_and_its_captions_are_listed(check, monkeypatch):
    alter(monkeypatch, OnnxDecoder, "search", lambda beams: [beam[::-1] for beam in beams])
    result = check("--sample", 2, status=1)
    assert faults_of(result)[0]["stage"] == "tokens"
    assert [row["expected"] != row["found"] for row in result.saved["changed"]] == [True, True]


def test_other_weights_are_a_fault_and_another_model_is_refused(check, checkpoint, tmp_path):
    checkpoint.decoder.output.bias.data[5] += 1
    save_checkpoint(checkpoint, tmp_path / "other")
    faults = faults_of(check("--sample", 1, checkpoint=tmp_path / "other", status=1))
    assert faults[0]["where"] == "layer output.bias"
    words = checkpoint.vocabulary.words[::-1]
    other = dataclasses.replace(checkpoint.vocabulary, words=words)
    save_checkpoint(dataclasses.replace(checkpoint, vocabulary=other), tmp_path / "other")
    errors = check(checkpoint=tmp_path / "other", status=1).stderr
    assert "identity stage: manifest.json: it has another vocabulary" in errors


def test_no_readable_photo_is_no_pass(check, photos):
    for photo in photos.iterdir():
        photo.write_bytes(b"")
    assert "none of the photos can be read" in check(status=1).stderr
