"""DETR's best objects, for the encoders that detect with it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gla.errors import CheckpointError

GEOMETRY_WIDTH = 6


class Detected(NamedTuple):
    probabilities: Tensor  # [B, n, K] of each class
    boxes: Tensor  # [B, n, 4] corners, as fractions of the photo
    scores: Tensor  # [B, n]
    queries: Tensor  # [B, n, C] DETR's embedding of each


def label_names(detector: Any) -> tuple[str, ...]:
    return tuple(detector.config.id2label[label] for label in range(detector.config.num_labels))


def check_objects(detector: Any, objects: int) -> None:
    if objects > (most := detector.config.num_queries):
        raise CheckpointError(f"objects must be from 0 to {most} with this DETR, not {objects}")


def detect(detector: Any, image: Tensor, objects: int) -> Detected:
    """From a normalised image [B, 3, S, S]."""
    found = detector(pixel_values=image)
    probabilities = found.logits.softmax(-1)[..., :-1]  # [B, Q, K]; the last is "no object"
    scores, chosen = probabilities.amax(-1).topk(objects)  # [B, n]

    def of_chosen(per_query: Tensor) -> Tensor:
        return per_query.gather(1, chosen[..., None].expand(-1, -1, per_query.shape[-1]))

    probabilities = of_chosen(probabilities)
    centre, size = of_chosen(found.pred_boxes).split(2, dim=-1)
    boxes = torch.cat([centre - size / 2, centre + size / 2], dim=-1).clamp(0, 1)
    return Detected(probabilities, boxes, scores, of_chosen(found.last_hidden_state))


def box_geometry(boxes: Tensor) -> Tensor:
    """Corners [..., 4] to centre, size, area and its root [..., GEOMETRY_WIDTH]."""
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    size = boxes[..., 2:] - boxes[..., :2]
    area = size[..., :1] * size[..., 1:]
    return torch.cat([centre, size, area, area.sqrt()], dim=-1)
