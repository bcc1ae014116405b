"""Narrow seeded networks for the vgg16-frcnn encoder."""

import numpy as np
import torch

from gla.model.encoders.configs import IMAGENET_MEAN, IMAGENET_STD
from gla.model.encoders.frcnn.networks import (
    FPN,
    DetectorShape,
    SceneShape,
    detector_network,
    scene_network,
)
from gla.model.encoders.frcnn.seeded import seed_weights
from gla.model.encoders.registry import encoder_config
from gla.photos.finding import sample_photos
from gla.photos.pixels import load_pixels

FEATURE_WIDTH = 48
SCENE = SceneShape((4, 8, 8, 8, 8), FEATURE_WIDTH)
VGG_BLOCKS = (8, 8, 16, 16, 32)
DETECTORS = {
    "vgg16": DetectorShape("vgg16", VGG_BLOCKS, FEATURE_WIDTH, classes=14),
    "vgg16-pool5": DetectorShape("vgg16-pool5", VGG_BLOCKS, FEATURE_WIDTH, classes=4),
    FPN: DetectorShape(FPN, (4, 16), 32, classes=14),
}
HARD_BOXES = torch.tensor(  # in a frame of 448 pixels
    [
        [101.3, 57.9, 103.3, 59.9],
        [0, 0, 2, 2],
        [446, 446, 448, 448],
        [200, 0, 200.01, 448],
        [443.5, 10, 448, 300],
        [17, 330, 150, 448],
        [0, 0, 112, 112],
        [100, 100, 324, 324],
        [100, 100, 324, 323.9],
        [0, 0, 448, 448],
    ]
)


def narrow_config(folder, kind="vgg16", **settings):
    """Writes the weight files into `folder`."""
    small = {"image_size": 128, "proposals": 16, "candidates": 60}
    if kind == FPN:
        small["proposals"] = 18  # on one photo, its 16th and 17th logits are only 4e-6 apart
    else:
        small["anchor_sizes"] = (12, 32, 96)
    files = {"scene": folder / "scene.pt", "detector": folder / f"{kind}.pt"}
    config = encoder_config("vgg16-frcnn", detector_kind=kind, **files, **small | settings)
    networks = scene_network(SCENE), detector_network(DETECTORS[kind], config, 0.0)
    for seed, (network, file) in enumerate(zip(networks, files.values(), strict=True)):
        seed_weights(network, seed)
        torch.save(network.state_dict(), file)
    return config


def real_photos(size, count=None):
    return torch.tensor(np.stack([load_pixels(p, size).square for p in sample_photos()[:count]]))


@torch.no_grad()
def stock_objects(detector, photo):
    """What torchvision's own forward pass finds in uint8 [S, S, 3], and each object's fc7."""
    seen = {}
    heads = detector.roi_heads
    with heads.box_predictor.register_forward_hook(
        lambda _, fc7, outputs: seen.update(fc7=fc7[0], scores=outputs[0].softmax(-1))
    ):
        (found,) = detector.eval()([photo.permute(2, 0, 1) / 255])
    # Its output does not say which proposal an object came from, but the score's bits do.
    is_source = seen["scores"][:, found["labels"]] == found["scores"]
    assert (is_source.sum(0) == 1).all(), "the scores are not distinct"
    return found | {"features": seen["fc7"][is_source.T.nonzero()[:, 1]]}


def stock_detector(encoder):
    """The encoder's torchvision module, set to normalise its input itself."""
    transform = encoder.detector.transform
    transform.image_mean, transform.image_std = IMAGENET_MEAN, IMAGENET_STD
    return encoder.detector


def assert_equal_to_stock(encoding, detector, pixels):
    """Gives torchvision's objects, photo by photo."""
    stock = [stock_objects(detector, photo) for photo in pixels]
    for expected, *parts in zip(stock, *encoding.outputs().values(), strict=True):
        features, mask, boxes, labels, scores = (torch.as_tensor(part) for part in parts)
        count, width = expected["features"].shape
        assert mask.tolist() == [True] * (1 + count) + [False] * (len(scores) - count)
        assert labels[:count].tolist() == expected["labels"].tolist()
        torch.testing.assert_close(scores[:count], expected["scores"], rtol=0, atol=1e-4)
        expected_boxes = expected["boxes"] / pixels.shape[1]
        torch.testing.assert_close(boxes[:count], expected_boxes, rtol=0, atol=1e-4)
        error = features[1 : 1 + count, :width] - expected["features"]
        assert (error.norm(dim=1) <= 1e-4 * expected["features"].norm(dim=1)).all()
        assert not features[1:, width:].any()
        assert features.isfinite().all()
    return stock


def ramps(strides):
    """Maps [2, 2, ., .] of a 448-pixel frame. One channel rises across, and the other down."""
    maps = []
    for level, stride in enumerate(strides):
        ramp = torch.linspace(0.2 + 0.1 * level, 1, 448 // stride)
        both = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy"))
        maps.append(torch.stack([both, 1.2 - both]))
    return maps
