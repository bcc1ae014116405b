"""The fixed-shape encoder against torchvision's own forward pass, on real photos."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision import models
from torchvision.transforms.functional import normalize

from gla.model.encoders.configs import IMAGENET_MEAN, IMAGENET_STD
from gla.model.encoders.registry import load_encoder
from gla.model.untrained import untrained_checkpoint
from tests.support.frcnn import (
    DETECTORS,
    assert_equal_to_stock,
    real_photos,
    stock_detector,
    stock_objects,
)

MAIN_KINDS = ["vgg16", "resnet50-fpn"]


def compare(encoder, photos):
    return assert_equal_to_stock(encoder(photos), stock_detector(encoder), photos)


@pytest.mark.parametrize("kind", DETECTORS)
def test_objects_equal_torchvisions(narrow, photos, kind):
    stock = compare(narrow(kind), photos)
    assert all(len(found["scores"]) == 10 for found in stock)
    assert min(found["scores"][0] - found["scores"][-1] for found in stock) > 0.02
    boxes = torch.cat([found["boxes"] for found in stock])
    assert all((boxes[:, side] == edge).any() for side, edge in enumerate((0, 0, 128, 128)))


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_tiny_boxes_equal_torchvisions(narrow, photos, kind):
    encoder = narrow(kind)
    encoder.detector.rpn.head.bbox_pred.bias.view(-1, 4)[:, 2:] -= 4
    boxes = torch.cat([found["boxes"] for found in compare(encoder, photos[:4])])
    assert ((boxes[:, 2:] - boxes[:, :2]).amax(1) < 3).sum() >= 5


def test_boxes_from_every_level_of_the_pyramid_equal_torchvisions(narrow):
    encoder = narrow("resnet50-fpn", image_size=512, proposals=100, candidates=20, objects=100)
    encoder.detector.rpn.head.bbox_pred.bias.view(-1, 4)[:, 2:] += 0.5
    levels = set()
    encoder.pooling_fp32.register_forward_hook(
        lambda pooling, inputs, _: levels.update(pooling.levels(inputs[1])[0].tolist())
    )
    compare(encoder, real_photos(512, 1))
    assert levels == {0, 1, 2, 3}


@pytest.mark.parametrize("count", [0, 1, 9, 10, 11])
def test_the_mask_counts_the_objects_above_the_threshold(narrow, photos, count):
    many = stock_objects(stock_detector(narrow(objects=12)), photos[0])["scores"]
    threshold = functional.pad(many, (1, 0), value=1.0)[count : count + 2].mean().item()
    (found,) = compare(narrow(score_threshold=threshold), photos[:1])
    assert len(found["scores"]) == min(count, 10)


def test_slots_past_the_last_detection_are_empty(narrow, photos):
    encoder = narrow("vgg16-pool5", proposals=2, score_threshold=0.0)
    assert all(3 <= len(found["scores"]) <= 6 for found in compare(encoder, photos[:3]))
    assert not any(part[:, -4:].any() for part in encoder(photos[:3]).outputs().values())


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("layer", ["rpn.head.bbox_pred", "roi_heads.box_predictor.bbox_pred"])
def test_boxes_outside_the_frame_leave_no_object(narrow, photos, kind, layer):
    encoder = narrow(kind)
    encoder.detector.get_submodule(layer).bias.view(-1, 4)[:, 0] += 1e7
    assert not any(len(found["scores"]) for found in compare(encoder, photos[:2]))


def test_batch_mates_change_nothing(narrow, photos):
    encoder = narrow()
    each = (encoder(photo).outputs().values() for photo in photos[:3].split(1))
    alone = [torch.cat(parts) for parts in zip(*each, strict=True)]
    torch.testing.assert_close(
        [*encoder(photos[:3]).outputs().values()], alone, rtol=1e-4, atol=1e-5
    )


def test_the_scene_row_is_fc7_of_torchvisions_vgg(narrow, photos):
    encoder = narrow()
    with torch.device("meta"):
        stock = models.vgg16().eval()
    stock.features, stock.classifier[6] = encoder.scene.features, nn.Identity()
    for layer in (0, 3):
        stock.classifier[layer] = encoder.scene.classifier[layer]
    small = functional.interpolate(photos.permute(0, 3, 1, 2) / 255, 224, mode="bilinear")
    expected = stock(normalize(small, IMAGENET_MEAN, IMAGENET_STD))
    torch.testing.assert_close(encoder(photos).features[:, 0], expected)


def test_an_overflow_in_the_detector_does_not_pass_for_an_empty_photo(narrow, photos):
    encoder = narrow()
    encoder.detector.roi_heads.box_head.fc7.bias[0] = torch.inf
    assert encoder(photos[:2]).scores.isnan().all()


@pytest.mark.slow
def test_the_papers_shape_equals_torchvisions():
    model = untrained_checkpoint("vgg16-frcnn")
    encoder = load_encoder(model.encoder_config).requires_grad_(False)
    assert encoder.feature_width == model.decoder.config.feature_width == 4096
    assert model.untrained
    assert len(model.vocabulary) == model.decoder.config.words == 10_000
    (found,) = compare(encoder, real_photos(448, 1))
    assert found["features"].shape == (10, 4096)
    assert found["scores"][0] - found["scores"][-1] > 0.02
