"""The paper's networks by their hub names, against a hub cache that the test lays out."""

from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from gla import CheckpointError
from gla.core.files import sha256_of_file
from gla.core.pins import PINS, WEIGHTS_FILE, Pin
from gla.model.encoders.frcnn import fitted
from gla.model.encoders.registry import encoder_config, load_encoder

VGG16, DETECTOR, COMMIT = "timm/vgg16.tv_in1k", "example/detector", "a" * 40


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(name, commit, tensors, metadata=None):
        repository = tmp_path / f"models--{name.replace('/', '--')}"
        for folder in (repository / "refs", snapshot := repository / "snapshots" / commit):
            folder.mkdir(parents=True)
        (repository / "refs/main").write_text(COMMIT)
        save_file(tensors, snapshot / WEIGHTS_FILE, metadata)
        return snapshot / WEIGHTS_FILE

    return publish


def as_timm(scene):
    tensors = {f"features.{name}": t for name, t in scene.features.state_dict().items()}
    for name, layer, side in (("fc1", scene.classifier[0], 7), ("fc2", scene.classifier[3], 1)):
        tensors[f"pre_logits.{name}.weight"] = layer.weight.unflatten(1, (-1, side, side))
        tensors[f"pre_logits.{name}.bias"] = layer.bias
    return tensors | {"head.fc.weight": torch.ones(9, 48), "head.fc.bias": torch.ones(9)}


def test_hub_names_give_the_same_encoder_as_files_and_are_pinned(
    publish, narrow, photos, monkeypatch
):
    from_files, revision = narrow(), PINS[VGG16].revision
    scene = publish(VGG16, revision, as_timm(from_files.scene))
    about = fitted.metadata(from_files.config)
    publish(DETECTOR, COMMIT, from_files.detector.state_dict(), about)
    config = encoder_config("vgg16-frcnn", detector=DETECTOR, proposals=16, candidates=60)
    with pytest.raises(CheckpointError, match=f"checksum.*delete {scene.parents[2]} to download"):
        load_encoder(config)

    monkeypatch.setitem(PINS, VGG16, Pin(revision, sha256_of_file(scene)))
    encoder = load_encoder(config)
    torch.testing.assert_close(encoder(photos[:2]), from_files(photos[:2]), rtol=0, atol=0)
    pinned = {"scene": f"{VGG16}@{revision}", "detector": f"{DETECTOR}@{COMMIT}"}
    assert encoder.pinned_config() == replace(from_files.config, **pinned)
    assert load_encoder(encoder.pinned_config()).pins == encoder.pins
    assert not load_encoder(replace(config, scene=str(scene.parent), objects=0)).pins


@pytest.mark.usefixtures("publish")
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("example/absent", "'example/absent', which come from huggingface.co"),
        ("weights/absent.pth", "weights/absent.pth: No such file"),
        ("./weights/absent", "weights/absent: No such file"),
    ],
)
def test_a_missing_file_is_not_sought_on_the_hub(source, message):
    with pytest.raises(CheckpointError, match=message):
        load_encoder(encoder_config("vgg16-frcnn", scene=source))
