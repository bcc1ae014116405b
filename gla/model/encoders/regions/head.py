"""A small detector on a vision transformer's patches, with NMS at a fixed shape."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.errors import CheckpointError
from gla.model.encoders.boxes import take

WIDTH, BLOCKS = 160, 3
CANDIDATES = 64  # the patches whose boxes enter NMS
# A box fades out as its IoU with a better one crosses this range, so that rounding changes little.
NMS_IOU = (0.45, 0.55)
OTHER_CLASS_IOU_WEIGHT = 0.65  # so that a rider's box does not remove the horse's
VOTING_IOU = 0.55  # the candidates past this have a say in a box's corners
_OFFSET_UNIT, _FIRST_SIZE_LOGIT, _FIRST_CLASS_LOGIT = 0.1, -1.2, -4.5


class Predictions(NamedTuple):
    class_logits: Tensor  # [B, P, K] of the class being there, times the box's IoU
    boxes: Tensor  # [B, P, 4] corners, as fractions of the photo
    presence_logits: Tensor  # [B, K] of the class being anywhere in the photo


class Detections(NamedTuple):
    class_scores: Tensor  # [B, n, K], the best object first
    boxes: Tensor  # [B, n, 4]


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv2d(WIDTH, WIDTH, 5, padding=2, groups=WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, grid: Tensor) -> Tensor:
        """[B, G, G, WIDTH]"""
        grid = grid + self.mix(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        changed: Tensor = grid + self.narrow(functional.gelu(self.widen(self.norm(grid))))
        return changed


class DetectionHead(nn.Module):
    """Each patch near an object's centre predicts its class and its box."""

    centres: Tensor  # [P, 2] of the patches: x, y

    def __init__(self, patch_width: int, side: int, classes: int) -> None:
        super().__init__()
        self.side, self.class_count = side, classes
        self.project = nn.Linear(patch_width, WIDTH)
        self.blocks = nn.Sequential(*(_Block() for _ in range(BLOCKS)))
        self.norm = nn.LayerNorm(WIDTH)
        self.classes, self.presence = nn.Linear(WIDTH, classes), nn.Linear(WIDTH, classes)
        self.box = nn.Linear(WIDTH, 4)
        for layer in (self.classes, self.presence):
            nn.init.constant_(layer.bias, _FIRST_CLASS_LOGIT)
        nn.init.normal_(self.box.weight, std=0.01)
        steps = (torch.arange(side) + 0.5) / side
        self.register_buffer("centres", torch.cartesian_prod(steps, steps).flip(1), False)

    @classmethod
    def of(cls, weights: Mapping[str, Tensor], patch_width: int, side: int) -> "DetectionHead":
        head = cls(patch_width, side, len(weights.get("classes.bias", [0])))
        try:
            head.load_state_dict(weights)
        except RuntimeError as cause:
            raise CheckpointError("the detection head does not fit this SigLIP") from cause
        return head

    def forward(self, patches: Tensor) -> Predictions:
        grid = self.project(patches).unflatten(1, (self.side, self.side))
        hidden = self.norm(self.blocks(grid)).flatten(1, 2)  # [B, P, WIDTH]
        offset, size = self.box(hidden).split(2, dim=-1)
        centre = self.centres + _OFFSET_UNIT * offset
        half = (size + _FIRST_SIZE_LOGIT).sigmoid() / 2
        boxes = torch.cat([centre - half, centre + half], dim=-1)
        return Predictions(self.classes(hidden), boxes, self.presence(hidden).amax(1))


def best_objects(predictions: Predictions, count: int) -> Detections:
    """Every candidate is compared with all better ones at once, so there is no loop."""
    probabilities = predictions.class_logits.sigmoid()
    scores, chosen = probabilities.amax(-1).topk(min(CANDIDATES, probabilities.shape[1]))
    probabilities = take(probabilities, chosen)  # [B, C, K]
    boxes = take(predictions.boxes, chosen).clamp(0, 1)

    directions = functional.normalize(probabilities, dim=-1)
    same_class = directions @ directions.mT  # [B, C, C], from 0 to 1
    overlaps = iou(boxes[:, :, None], boxes[:, None])
    overlaps = overlaps * (OTHER_CLASS_IOU_WEIGHT + (1 - OTHER_CLASS_IOU_WEIGHT) * same_class)
    ranks = torch.arange(scores.shape[1], device=scores.device)
    with_better = (overlaps * (ranks < ranks[:, None])).amax(-1)
    kept = 1 - ramp(with_better, *NMS_IOU)

    _, best = (scores * kept).topk(count)
    votes = take((overlaps - VOTING_IOU).relu(), best) * scores[:, None].square()
    votes = votes.clamp(min=1e-12)  # a box with no area has no IoU even with itself
    voted_boxes = (votes / votes.sum(-1, keepdim=True)) @ boxes
    return Detections(take(probabilities * kept[..., None], best), voted_boxes)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Of corners [..., 4], which broadcast."""
    sides = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    shared = sides[..., 0].relu() * sides[..., 1].relu()
    return shared / (area(first) + area(second) - shared).clamp(min=1e-9)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """0 up to `low`, and 1 from `high`."""
    return ((values - low) / (high - low)).clamp(0, 1)
