from dataclasses import asdict

import pytest
import torch

from gla import CheckpointError
from gla.model.encoders.base import Normalise
from gla.model.encoders.configs import IMAGENET_MEAN, IMAGENET_STD
from gla.model.encoders.registry import encoder_config, load_encoder

PIXELS = torch.randint(256, (2, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.mark.parametrize("settings", [{}, {"mean": None}, {"mean": list(IMAGENET_MEAN)}])
def test_the_default_config_keeps_the_fields_that_key_the_feature_cache(settings):
    assert asdict(encoder_config(**settings)) == {
        "name": "detr-dinov2",
        "detector": "facebook/detr-resnet-50",
        "scene": "facebook/dinov2-small",
        "image_size": 320,
        "scene_size": 224,
        "objects": 10,
        "score_threshold": 0.5,
    }


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("vgg", {}, "unknown encoder 'vgg'.*vgg16-frcnn"),
        ("detr-dinov2", {"proposals": 5}, "detr-dinov2 encoder has no setting proposals"),
        ("detr-dinov2", {"mean": (104, 117, 124)}, "make the pixel range 255"),
        ("detr-dinov2", {"mean": (0.5,)}, "mean must be three numbers"),
        ("detr-dinov2", {"std": (1, 0, 1)}, "std must be above 0"),
        ("detr-siglip", {"objects": 0}, "objects must be a whole number from 1 to"),
        ("vgg16-frcnn", {"channel_order": "grb"}, "one of rgb, bgr"),
        ("vgg16-frcnn", {"image_size": 600}, "multiple of 32, not 600"),
        ("vgg16-frcnn", {"proposals": 5000}, "proposals must be a whole number from 1 to"),
        ("vgg16-frcnn", {"detector_kind": "vgg16"}, "publishes no VGG16 Faster R-CNN"),
    ],
)
def test_a_wrong_setting_is_named(name, settings, message):
    with pytest.raises(CheckpointError, match=message):
        encoder_config(name, **settings)


def test_weight_files_are_named_so_that_any_folder_finds_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = encoder_config("vgg16-frcnn", detector="mine.pth", scene="torchvision")
    assert (config.detector, config.scene) == (str(tmp_path / "mine.pth"), "torchvision")


def test_caffe_preprocessing_subtracts_grey_levels_from_bgr():
    mean = (104, 117, 124)
    config = encoder_config(mean=mean, std=(1, 1, 1), pixel_range=255, channel_order="bgr")
    expected = (PIXELS.flip(-1) - torch.tensor(mean)).permute(0, 3, 1, 2).float()
    torch.testing.assert_close(Normalise(config)(PIXELS), expected, rtol=0, atol=0)


def test_the_default_encoder_follows_its_preprocessing(encoder):
    own = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD, "channel_order": "bgr"}
    reversing = load_encoder(encoder_config(**asdict(encoder.config), **own))
    torch.testing.assert_close(reversing(PIXELS.flip(-1)), encoder(PIXELS))
    assert not torch.allclose(reversing(PIXELS).features, encoder(PIXELS).features, atol=1e-3)
