"""The gate's comparison accepts what a near-tie inside the detector explains, and nothing else."""

import copy

import pytest
import torch
from torch import nn

from gla import ParityError
from gla.parity.encoder import compare_encodings
from gla.parity.limits import LIMITS, Tally
from gla.parity.near_ties import compare_photo
from gla.runtime.protocols import Encoded


def encode(encoder, photos):
    return Encoded(*(part.numpy() for part in encoder(photos)))


def compare(reference, other, photos, precision="fp32"):
    """How many of the photos the plain comparison would have failed."""
    expected, found, failed = encode(reference, photos), encode(other, photos), 0
    for i, photo in enumerate(photos.numpy()):
        sides, tally = (expected.of(i), found.of(i)), Tally(LIMITS[precision])
        compare_photo(reference, photo, *sides, tally, f"photo {i}")
        try:
            compare_encodings(*sides, reference.config.score_threshold, tally, "")
        except ParityError:
            failed += 1
    return failed


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_rivals_with_no_tolerance_are_the_objects_themselves(narrow, photos, kind):
    encoder = narrow(kind)
    found = encoder(photos[:1])
    rivals = encoder.rivals(photos[0], 0.0)
    expected = found.features[0, 1:], found.boxes[0], found.labels[0], found.scores[0]
    torch.testing.assert_close(tuple(rivals[:4]), expected)
    assert rivals.certain.all()


def test_a_near_tie_between_proposals_is_no_fault_but_a_wider_gap_is(narrow, photos):
    reference = narrow()
    logits = reference.detector.rpn.head.cls_logits
    logits.weight[:], logits.bias[:] = logits.weight[0].clone(), torch.arange(9) * 5e-5
    other = copy.deepcopy(reference)
    other.detector.rpn.head.cls_logits.bias *= -1
    assert compare(reference, other, photos[:3]) > 0

    logits.bias *= 1000
    with pytest.raises(ParityError, match="no near-tie in the reference leads to it"):
        compare(reference, other, photos[:3])


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_layers_that_round_to_fp16_as_a_gpu_does_pass(narrow, photos, kind):
    reference, rounding = narrow(kind), narrow(kind)
    for network in (rounding.scene, rounding.detector):
        for layer in network.half().float().modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
                layer.register_forward_hook(lambda *call: call[-1].half().float())
    compare(reference, rounding, photos[:5], "fp16")


def spoil_pooling(encoder):
    encoder.pooling_fp32.steps += 0.5 / len(encoder.pooling_fp32.steps)


def spoil_scene(encoder):
    encoder.scene.classifier[3].weight *= 1.1


def spoil_suppression(encoder):
    encoder.detections_fp32.overlap = 1.0


def lose_the_objects(encoder):
    encoder.detector.roi_heads.box_predictor.cls_score.bias[0] += 50


@pytest.mark.parametrize(
    ("spoil", "precision", "message"),
    [
        (spoil_pooling, "fp32", "no near-tie in the reference leads to it"),
        (spoil_pooling, "fp16", "features stage|no near-tie in the reference leads to it"),
        (spoil_scene, "fp16", "features stage: the scene"),
        (spoil_suppression, "fp32", "no near-tie in the reference leads to it"),
        (lose_the_objects, "fp32", "misses an object"),
        (lose_the_objects, "fp16", r"finds 0 of the \d+ objects|misses an object"),
    ],
)
def test_a_fault_is_not_taken_for_a_near_tie(narrow, photos, spoil, precision, message):
    reference, other = narrow(), narrow()
    spoil(other)
    with pytest.raises(ParityError, match=message):
        compare(reference, other, photos[:3], precision)
