"""Suppression and pooling, each against torchvision's operator."""

import pytest
import torch
from torchvision.ops import MultiScaleRoIAlign, batched_nms

from gla.model.encoders.boxes import ABSENT, UNIT, nms
from gla.model.encoders.frcnn.pooling import SAMPLES, RoiPooling
from tests.support.frcnn import HARD_BOXES, ramps


@pytest.mark.parametrize("seed", range(20))
def test_suppression_keeps_what_torchvision_keeps(seed):
    torch.manual_seed(seed)
    groups, size, count = (int(torch.randint(1, most, ())) for most in (4, 30, 40))
    corners = torch.rand(3, groups, size, 2)
    boxes = torch.cat([corners, corners + 2 * torch.rand_like(corners)], dim=-1)
    scores = torch.randn(3, groups, size)
    scores[torch.rand_like(scores) < torch.tensor([0, 0.5, 1])[:, None, None]] = ABSENT

    kept = nms(boxes, scores, count, 0.3)
    for photo in range(3):
        there = (scores[photo] > ABSENT).nonzero()
        own_boxes, own_scores = (t[photo][*there.T] for t in (boxes, scores))
        expected = batched_nms(own_boxes, own_scores, there[:, 0], 0.3)[:count]
        found = kept.scores[photo] > ABSENT
        assert kept.scores[photo, found].equal(own_scores[expected])
        assert kept.boxes[photo, found].equal(own_boxes[expected])
        assert torch.stack([kept.groups, kept.members], -1)[photo, found].equal(there[expected])


def test_a_long_chain_of_overlaps_keeps_every_other_box():
    left = torch.arange(60.0)[:, None]
    boxes = left * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 4, 1])
    kept = nms(boxes[None, None], -left.T[None], 30, 0.5)
    assert kept.members[0].tolist() == list(range(0, 60, 2))


@pytest.mark.parametrize("strides", [(16,), (32,), (4, 8, 16, 32)])
def test_pooling_equals_roi_align_on_tiny_border_and_full_frame_boxes(strides):
    maps = ramps(strides)
    stock = MultiScaleRoIAlign([str(level) for level in range(len(maps))], 7, SAMPLES)
    boxes = torch.stack([HARD_BOXES, HARD_BOXES.flip(0)])
    expected = stock({str(i): m for i, m in enumerate(maps)}, list(boxes), [(448, 448)] * 2)

    pooling = RoiPooling(448, strides, 7)
    assert pooling.levels(boxes / UNIT).unique().tolist() == list(range(len(strides)))
    assert pooling(list(map(torch.ones_like, maps)), boxes / UNIT).min() < 0.9  # some are off a map
    torch.testing.assert_close(pooling(maps, boxes / UNIT), expected.flatten(1), rtol=0, atol=1e-5)
