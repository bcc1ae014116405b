"""Faster R-CNN's two selections, with torchvision's rules and no data-dependent shape."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.model.encoders.configs import FasterRcnnConfig
from gla.model.encoders.frcnn.boxes import ABSENT, UNIT, extent, shifted, suppress, take

SMALLEST_DETECTION = 1e-2 / UNIT  # torchvision's


class Proposals(nn.Module):
    """The region proposal network's outputs to a fixed number of boxes."""

    anchors: Tensor

    def __init__(self, config: FasterRcnnConfig, rpn: Any, map_sizes: Sequence[int]) -> None:
        super().__init__()
        self.config, self.frame = config, config.image_size / UNIT
        self.overlap, self.smallest = rpn.nms_thresh, rpn.min_size / UNIT
        strides = [[config.image_size // size] * 2 for size in map_sizes]
        anchors = rpn.anchor_generator.grid_anchors([[size] * 2 for size in map_sizes], strides)
        self.register_buffer("anchors", torch.cat(anchors) / UNIT)

    def forward(self, logits: Sequence[Tensor], deltas: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes [B, P, 4], and which of them [B, P] exist."""
        boxes, scores = self.candidates(logits, deltas, self.config.candidates)
        scores = torch.where(extent(boxes, self.frame) >= self.smallest, scores, ABSENT)
        boxes = boxes.clamp(0.0, self.frame)
        kept = suppress(boxes, scores, self.config.proposals, self.overlap)
        return kept.boxes, kept.scores > ABSENT

    def candidates(
        self, logits: Sequence[Tensor], deltas: Sequence[Tensor], count: int
    ) -> tuple[Tensor, Tensor]:
        """Each map's best anchors, shifted: unclipped boxes [B, L, N, 4] and logits [B, L, N]."""
        logits = [each.permute(0, 2, 3, 1).flatten(1) for each in logits]
        count = min(count, logits[0].shape[1])
        all_scores, all_anchors, all_deltas, first = [], [], [], 0
        for scores, moves in zip(logits, deltas, strict=True):
            anchors = scores.shape[1]
            scores, chosen = scores.topk(min(count, anchors))
            if anchors < count:
                scores = functional.pad(scores, (0, count - anchors), value=ABSENT)
                chosen = functional.pad(chosen, (0, count - anchors))
            all_scores.append(scores)
            all_anchors.append(functional.embedding(first + chosen, self.anchors))
            all_deltas.append(take(moves.permute(0, 2, 3, 1).reshape(-1, anchors, 4), chosen))
            first += anchors
        boxes = shifted(torch.stack(all_anchors, dim=1), torch.stack(all_deltas, dim=1))
        return boxes, torch.stack(all_scores, dim=1)


class Detected(NamedTuple):
    boxes: Tensor  # [B, n, 4]
    labels: Tensor  # [B, n]
    scores: Tensor  # [B, n] best first; ABSENT where there is no object
    proposals: Tensor  # [B, n] the one that each object came from


class Detections(nn.Module):
    """The box predictor's outputs to the best objects."""

    delta_weights: Tensor

    def __init__(self, config: FasterRcnnConfig, roi_heads: Any) -> None:
        super().__init__()
        self.config, self.frame = config, config.image_size / UNIT
        self.overlap = roi_heads.nms_thresh
        self.register_buffer("delta_weights", torch.tensor(roi_heads.box_coder.weights))

    def forward(self, logits: Tensor, deltas: Tensor, proposals: Tensor, exist: Tensor) -> Detected:
        boxes, scores = self.candidates(logits, deltas, proposals)
        usable = exist[:, None] & (extent(boxes, self.frame) >= SMALLEST_DETECTION)
        scores = torch.where(usable, scores, ABSENT)

        # A class's best box always survives, so the best n objects are among the best n classes.
        objects, (classes, count) = self.config.objects, scores.shape[1:]
        leading = scores.amax(-1).topk(min(objects, classes)).indices  # [B, G]
        boxes = take(boxes.flatten(2), leading).unflatten(2, (count, 4)).clamp(0.0, self.frame)
        kept = suppress(boxes, take(scores, leading), objects, self.overlap)
        return Detected(kept.boxes, 1 + leading.gather(1, kept.groups), kept.scores, kept.members)

    def candidates(
        self, logits: Tensor, deltas: Tensor, proposals: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Unclipped boxes [B, K, P, 4] and scores [B, K, P], for all classes but the background."""
        shape = (-1, proposals.shape[1], logits.shape[-1])
        scores = logits.softmax(-1).reshape(shape).transpose(1, 2)[:, 1:]
        deltas = deltas.reshape(*shape, 4).transpose(1, 2)[:, 1:]
        return shifted(proposals[:, None], deltas / self.delta_weights), scores
