"""The gate's comparison accepts what a near-tie inside the detector explains, and nothing else."""

import copy

import pytest
import torch
from torch import nn

from gla.parity.encoder import compare_encodings
from gla.parity.sample import Photo
from gla.parity.tally import Tally, faults_among


def compare(reference, other, photos, precision="fp32"):
    """The first stage at fault, and how many photos a near-tie excused."""
    expected, found, tally = reference(photos).numpy(), other(photos).numpy(), Tally("", precision)
    near_ties = sum(
        compare_encodings(reference, Photo("", pixels), expected.of(i), found.of(i), tally)
        for i, pixels in enumerate(photos.numpy())
    )
    return next((fault["stage"] for fault in faults_among(tally.checks())), None), near_ties


def test_a_near_tie_between_proposals_is_no_fault_but_a_wider_gap_is(narrow, photos):
    reference = narrow()
    logits = reference.detector.rpn.head.cls_logits
    logits.weight[:], logits.bias[:] = logits.weight[0].clone(), torch.arange(9) * 5e-7
    other = copy.deepcopy(reference)
    other.detector.rpn.head.cls_logits.bias *= -1
    assert compare(reference, other, photos[:2]) == (None, 2)

    logits.bias *= 1e5
    assert compare(reference, other, photos[:2])[0] == "objects"


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_layers_that_round_to_fp16_as_a_gpu_does_pass(narrow, photos, kind):
    reference, rounding = narrow(kind), narrow(kind)
    for network in (rounding.scene, rounding.detector):
        for layer in network.half().float().modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
                layer.register_forward_hook(lambda *call: call[-1].half().float())
    assert compare(reference, rounding, photos[:5], "fp16")[0] is None


def spoil_pooling(encoder):
    encoder.pooling_fp32.steps += 0.5 / len(encoder.pooling_fp32.steps)


def spoil_scene(encoder):
    encoder.scene.classifier[3].weight *= 1.1


def spoil_suppression(encoder):
    encoder.detections_fp32.most_iou = 1.0


def lose_the_objects(encoder):
    encoder.detector.roi_heads.box_predictor.cls_score.bias[0] += 50


@pytest.mark.parametrize(
    ("spoil", "precision", "stages"),
    [
        (spoil_pooling, "fp32", {"objects"}),
        (spoil_pooling, "fp16", {"objects", "features"}),
        (spoil_scene, "fp16", {"features"}),
        (spoil_suppression, "fp32", {"objects"}),
        (lose_the_objects, "fp32", {"objects"}),
        (lose_the_objects, "fp16", {"objects"}),
    ],
)
def test_a_fault_is_not_taken_for_a_near_tie(narrow, photos, spoil, precision, stages):
    reference, other = narrow(), narrow()
    spoil(other)
    assert compare(reference, other, photos[:2], precision)[0] in stages
