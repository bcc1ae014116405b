"""DETR's best objects, for the encoders that detect with it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gla.core.pins import Pin
from gla.errors import CheckpointError
from gla.model.encoders.boxes import take
from gla.model.encoders.configs import EncoderConfig
from gla.model.encoders.pretrained import load_pretrained


class Detected(NamedTuple):
    probabilities: Tensor  # [B, n, K] of each class
    boxes: Tensor  # [B, n, 4] corners, as fractions of the photo
    scores: Tensor  # [B, n]
    queries: Tensor  # [B, n, C] DETR's embedding of each


def load_detr(config: EncoderConfig) -> tuple[Any, dict[str, Pin], tuple[str, ...]]:
    """The network, its pin and the names of its classes."""
    detr, pin = load_pretrained("DetrForObjectDetection", config.detector)
    if config.objects > (most := detr.config.num_queries):
        raise CheckpointError(f"objects must be from 0 to {most} here, not {config.objects}")
    return detr, pin, tuple(detr.config.id2label[label] for label in range(detr.config.num_labels))


def detect(detector: Any, image: Tensor, objects: int) -> Detected:
    """From a normalised image [B, 3, S, S]."""
    found = detector(pixel_values=image)
    probabilities = found.logits.softmax(-1)[..., :-1]  # [B, Q, K]; the last is "no object"
    scores, chosen = probabilities.amax(-1).topk(objects)  # [B, n]
    probabilities = take(probabilities, chosen)
    centre, size = take(found.pred_boxes, chosen).split(2, dim=-1)
    boxes = torch.cat([centre - size / 2, centre + size / 2], dim=-1).clamp(0, 1)
    return Detected(probabilities, boxes, scores, take(found.last_hidden_state, chosen))
