"""A new encoder brings its own recipe, and frozen networks run on gla's kernels."""

from dataclasses import dataclass

import pytest
import torch

from gla.model.checkpoint import load_checkpoint
from gla.model.encoders import registry
from gla.model.encoders.base import Encoder, Encoding
from gla.model.encoders.configs import PreprocessingConfig
from gla.model.encoders.regions.siglip import Patches, load_vision
from gla.training import frozen
from gla.training.data import Data
from gla.training.feature_cache import PhotoFeatures
from gla.training.held_out import captions_of
from gla.training.job import Job
from gla.training.loop import Schedule
from gla.training.recipe import NewModel, Recipe
from gla.training.regions.fit_head import cached_patches
from tests.support import siglip
from tests.support.captions import coco, save_photos, saved


@dataclass(frozen=True)
class ColoursConfig(PreprocessingConfig):
    name: str = "colours"
    objects: int = 0


class Colours(Encoder):
    feature_width, label_names = 3, ()

    def __init__(self, config):
        super().__init__()
        self.config = config

    def forward(self, pixels):
        return Encoding.of_scene(pixels.float().mean((1, 2)) / 255)


class ShoutingRecipe(Recipe):
    def new_model(self, new):
        for image in self.corpus.images:
            image.captions[:] = [[word.upper() for word in words] for words in image.captions]
        return super().new_model(new)


def test_a_registered_encoder_trains_by_its_own_recipe(tmp_path, monkeypatch):
    kind = registry.EncoderKind(ColoursConfig, f"{__name__}:Colours", f"{__name__}:ShoutingRecipe")
    monkeypatch.setitem(registry.ENCODERS, "colours", kind)
    save_photos(tmp_path, 2)
    data = Data(photos=(saved(tmp_path / "c.json", coco(["a bus"] * 2)), tmp_path))
    schedule = Schedule(photo_passes=40, batch_size=2, learning_rate=0.03)
    job = Job(data=data, schedule=schedule, output=tmp_path / "model", device="cpu")
    job.train(NewModel(registry.encoder_config("colours"), 10, 12))
    model = load_checkpoint(tmp_path / "model")
    found = model.load_encoder()(torch.zeros(1, 8, 8, 3))
    assert captions_of(model, PhotoFeatures(*found[:2]))[0][0] == ["A", "BUS"]


def test_many_photos_are_encoded_on_the_fused_kernels(tmp_path, monkeypatch):
    patches = Patches(load_vision(siglip.tiny_config(tmp_path))[0])
    save_photos(tmp_path, 3)
    files = [tmp_path / f"{number}.png" for number in range(3)]
    exact = cached_patches(patches, 32, files, "cpu").stacked("patches").float()
    monkeypatch.setattr(frozen, "FEWEST_FOR_KERNELS", 3)
    monkeypatch.setattr(frozen.Frozen, "_in_pytorch", lambda *_: pytest.fail("ran in PyTorch"))
    fused = cached_patches(patches, 32, files, "cpu").stacked("patches").float()
    assert 0 < (fused - exact).norm() / exact.norm() < 0.05
