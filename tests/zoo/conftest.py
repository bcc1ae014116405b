import shutil

import huggingface_hub.constants
import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

from gla.bundle.manifest import GRAPHS
from gla.core import shipped
from gla.core.files import sha256_of_file
from gla.core.pins import Pin
from tests.support.captioning import save_photos
from tests.support.stored import BUNDLE, TINY
from tests.zoo.hub import Hub

REVISION = "a" * 40


@pytest.fixture(scope="session")
def tiny_networks(tmp_path_factory):
    """Each network's file. As SigLIP's does, one starts with a tower that the model never uses."""
    scene = tmp_path_factory.mktemp("networks") / "model.safetensors"
    unused = {"a_text_tower": np.full(100_000, 0.5, np.float32)}
    save_file(load_file(TINY / "scene" / "model.safetensors") | unused, scene)
    return {"tiny/detector": TINY / "detector" / "model.safetensors", "tiny/scene": scene}


@pytest.fixture(scope="session")
def tiny_model_folder(tmp_path_factory, checkpoint_folder, tiny_networks):
    """The stored tiny model, shipped. Its stored graphs save tracing it."""
    from gla.model.checkpoint import LoadedModel, load_checkpoint
    from tools.ship_model import write_recipe

    folder = tmp_path_factory.mktemp("model")
    shutil.copytree(checkpoint_folder, folder / "checkpoint")
    write_recipe(
        folder,
        LoadedModel.of(load_checkpoint(checkpoint_folder)),
        {name: (onnx.load(BUNDLE / name),) * 2 for name in GRAPHS},
        {name: (Pin(REVISION, sha256_of_file(f)), f) for name, f in tiny_networks.items()},
        save_photos(tmp_path_factory.mktemp("photos"), 8),
    )
    return folder


@pytest.fixture
def models(tiny_model_folder, tmp_path, monkeypatch):
    """Every shipped model is the tiny one."""
    for name in shipped.MODEL_NAMES:
        shutil.copytree(tiny_model_folder, tmp_path / "models" / name)
    monkeypatch.setattr(shipped, "_MODELS", tmp_path / "models")
    return tmp_path / "models"


@pytest.fixture
def hub(models, tiny_networks, tmp_path, monkeypatch):
    """Stands in for huggingface.co and for its cache, here and in child processes."""
    files = {
        f"/{name}/resolve/{REVISION}/model.safetensors": path.read_bytes()
        for name, path in tiny_networks.items()
    }
    with Hub(files).running() as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        for constant, variable, value in (
            ("ENDPOINT", "HF_ENDPOINT", hub.url),
            ("HF_HOME", "HF_HOME", str(tmp_path / "hf")),
            ("HF_HUB_CACHE", "HF_HUB_CACHE", str(tmp_path / "hf" / "hub")),
            ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
            ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "1"),
        ):
            monkeypatch.setattr(huggingface_hub.constants, constant, value)
            monkeypatch.setenv(variable, value)
        yield hub
