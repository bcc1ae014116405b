"""The gate's comparison accepts what a near-tie inside the detector explains, and nothing else."""

import copy

import pytest
import torch
from torch import nn

from gla.model.encoders.frcnn.boxes import ABSENT
from gla.parity.encoder import compare_encodings, differences
from gla.parity.limits import LIMITS
from gla.parity.report import Run
from gla.runtime.protocols import Encoded


def encode(encoder, photos):
    return Encoded(*(part.numpy() for part in encoder(photos)))


def compare(reference, other, photos, precision="fp32"):
    """The first stage at fault, and the same if near-ties inside the detector did not count."""
    expected, found, limits = encode(reference, photos), encode(other, photos), LIMITS[precision]
    runs = [Run("", "", precision, precision) for _ in range(2)]
    for i, photo in enumerate(photos.numpy()):
        sides = expected.of(i), found.of(i)
        runs[0].tally.record(str(i), compare_encodings(reference, photo, *sides, limits))
        runs[1].tally.record(str(i), differences(*sides, reference.config.score_threshold, limits))
    return [next((finding.stage for finding in run.judge()[1]), None) for run in runs]


def has_exact_tie(encoder, photo):
    """Which logits come out equal depends on the CPU, and those are a tie at any tolerance."""
    outputs = encoder.detector.rpn.head(encoder._maps(encoder.normalise(photo[None])))
    scores = encoder.proposals_fp32.candidates(*outputs, encoder.config.candidates + 1)[1]
    scores = scores[scores > ABSENT]
    return len(scores.unique()) < len(scores)


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_rivals_with_no_tolerance_are_the_objects_themselves(narrow, photos, kind):
    encoder = narrow(kind)
    photo = next(photo for photo in photos if not has_exact_tie(encoder, photo))
    found = encoder(photo[None])
    rivals = encoder.rivals(photo, 0.0)
    expected = found.features[0, 1:], found.boxes[0], found.labels[0], found.scores[0]
    torch.testing.assert_close(tuple(rivals[:4]), expected)
    assert rivals.certain.all()


def test_a_near_tie_between_proposals_is_no_fault_but_a_wider_gap_is(narrow, photos):
    reference = narrow()
    logits = reference.detector.rpn.head.cls_logits
    logits.weight[:], logits.bias[:] = logits.weight[0].clone(), torch.arange(9) * 5e-5
    other = copy.deepcopy(reference)
    other.detector.rpn.head.cls_logits.bias *= -1
    assert compare(reference, other, photos[:2]) == [None, "objects"]

    logits.bias *= 1000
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
    encoder.detections_fp32.overlap = 1.0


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
