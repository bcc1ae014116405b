"""Box arithmetic and non-maximum suppression (NMS) on tensors of a fixed size."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# Pixels in a unit of length. A power of two changes no rounding, and keeps every area within fp16.
UNIT = 16
ABSENT = -1000.0  # the score of a slot that holds no box
LARGEST_GROWTH = math.log(1000 / 16)  # torchvision's
GEOMETRY_WIDTH = 6


class Survivors(NamedTuple):
    scores: Tensor  # each [B, count]; best first, and ABSENT where they ran out
    boxes: Tensor  # [B, count, 4]
    groups: Tensor
    members: Tensor  # the index within the group


def box_geometry(boxes: Tensor) -> Tensor:
    """Corners [..., 4] to centre, size, area and its root [..., GEOMETRY_WIDTH]."""
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    size = boxes[..., 2:] - boxes[..., :2]
    area = size[..., :1] * size[..., 1:]
    return torch.cat([centre, size, area, area.sqrt()], dim=-1)


def patch_coverage(boxes: Tensor, edges: Tensor, scale: Callable[[Tensor], Tensor]) -> Tensor:
    """How much of each patch is in each box [B, n, G*G]: continuous in the box, unlike a crop.

    The patches have `edges` [G+1] along either axis. `scale` gets the lengths covered [B, n, G].
    """

    def along(low: Tensor, high: Tensor) -> Tensor:
        return scale((high.minimum(edges[1:]) - low.maximum(edges[:-1])).relu())

    left, top, right, bottom = boxes.split(1, dim=-1)
    return (along(top, bottom)[..., :, None] * along(left, right)[..., None, :]).flatten(2)


def shifted(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Corners [..., 4], moved and resized by a network's deltas [..., 4]."""
    size = boxes[..., 2:] - boxes[..., :2]
    centre = deltas[..., :2] * size + (boxes[..., :2] + 0.5 * size)
    half = 0.5 * deltas[..., 2:].clamp(ABSENT, LARGEST_GROWTH).exp() * size
    return torch.cat([centre - half, centre + half], dim=-1)


def extent(boxes: Tensor, frame: float) -> Tensor:
    """The shorter side of the part inside the frame; below 0 for a box that is all outside."""
    inside = boxes[..., 2:].clamp(ABSENT, frame) - boxes[..., :2].clamp(0.0, -ABSENT)
    return inside.amin(-1)


def overlapping(boxes: Tensor, most_iou: float) -> Tensor:
    """Which pairs [G, N, N] of boxes [G, N, 4] have an IoU above `most_iou`."""

    def common(low: Tensor, high: Tensor) -> Tensor:
        return (high.minimum(high.mT) - low.maximum(low.mT)).relu()

    left, top, right, bottom = boxes.split(1, dim=-1)
    area = (right - left) * (bottom - top)
    intersection = common(left, right) * common(top, bottom)
    return intersection.gt(most_iou * (area + area.mT - intersection))


def take(rows: Tensor, chosen: Tensor) -> Tensor:
    """Rows [B, N, C] at the indices [B, n]."""
    return rows.gather(1, chosen[..., None].expand(-1, -1, rows.shape[-1]))


def nms(boxes: Tensor, scores: Tensor, count: int, most_iou: float) -> Survivors:
    """The best `count` survivors of greedy NMS within each group, over all the groups.

    Takes boxes [B, G, N, 4] and scores [B, G, N]. Every round keeps one box of each group, so
    `count` rounds are exact however long a chain of overlaps is.
    """
    groups, size = scores.shape[1:]
    # A spare slot that nothing suppresses is what a group goes on picking once it has run out.
    scores = functional.pad(scores, (0, 1), value=ABSENT).flatten(0, 1)  # [B*G, N+1]
    padded = functional.pad(boxes, (0, 0, 0, 1)).flatten(0, 1)
    slots = torch.arange(size + 1, device=scores.device)
    itself = (slots[:, None] == slots) & (slots < size)
    removed_by = (overlapping(padded, most_iou) | itself).flatten(0, 1)  # [B*G*(N+1), N+1]
    first_row = torch.arange(scores.shape[0], device=scores.device) * (size + 1)
    removed = scores.new_full((1,), 2 * ABSENT)

    picks, left = [scores.argmax(-1)], scores
    for _ in range(count - 1):
        left = torch.where(functional.embedding(first_row + picks[-1], removed_by), removed, left)
        picks.append(left.argmax(-1))

    picked = torch.stack(picks, dim=1)  # [B*G, count]
    best, order = scores.gather(1, picked).reshape(-1, groups * count).topk(count)
    members = picked.clamp(0, size - 1).reshape(-1, groups * count).gather(1, order)
    # Looked up, since a division would export as one of floats, which is inexact in fp16.
    group = torch.tensor([g for g in range(groups) for _ in range(count)], device=scores.device)
    group = group.expand(order.shape[0], -1).gather(1, order)
    return Survivors(best, take(boxes.flatten(1, 2), group * size + members), group, members)
