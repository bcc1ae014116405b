"""Faster R-CNN's two selections, with torchvision's rules and no data-dependent shape."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.model.encoders.boxes import ABSENT, UNIT, Survivors, extent, nms, shifted, take
from gla.model.encoders.configs import FasterRcnnConfig

SMALLEST_DETECTION = 1e-2 / UNIT  # torchvision's


class Proposals(nn.Module):
    """The region proposal network's outputs to a fixed number of boxes."""

    anchors: Tensor

    def __init__(self, config: FasterRcnnConfig, rpn: Any, map_sizes: Sequence[int]) -> None:
        super().__init__()
        self.config, self.frame = config, config.image_size / UNIT
        self.most_iou, self.smallest = rpn.nms_thresh, rpn.min_size / UNIT
        strides = [[config.image_size // size] * 2 for size in map_sizes]
        anchors = rpn.anchor_generator.grid_anchors([[size] * 2 for size in map_sizes], strides)
        self.register_buffer("anchors", torch.cat(anchors) / UNIT)

    def forward(self, logits: Sequence[Tensor], deltas: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes [B, P, 4], from each of L maps' best N anchors, and which of them [B, P] exist."""
        logits = [each.permute(0, 2, 3, 1).flatten(1) for each in logits]
        count = min(self.config.candidates, logits[0].shape[1])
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
        scores = torch.stack(all_scores, dim=1)  # [B, L, N]
        scores = torch.where(extent(boxes, self.frame) >= self.smallest, scores, ABSENT)
        kept = nms(boxes.clamp(0.0, self.frame), scores, self.config.proposals, self.most_iou)
        return kept.boxes, kept.scores > ABSENT


class Detections(nn.Module):
    """The box predictor's outputs to the best objects."""

    delta_weights: Tensor

    def __init__(self, config: FasterRcnnConfig, roi_heads: Any) -> None:
        super().__init__()
        self.config, self.frame = config, config.image_size / UNIT
        self.most_iou = roi_heads.nms_thresh
        self.register_buffer("delta_weights", torch.tensor(roi_heads.box_coder.weights))

    def forward(
        self, logits: Tensor, deltas: Tensor, proposals: Tensor, exist: Tensor
    ) -> Survivors:
        """The groups are the labels, never the background's, and the members are proposals."""
        shape = (-1, proposals.shape[1], logits.shape[-1])
        scores = logits.softmax(-1).reshape(shape).transpose(1, 2)[:, 1:]  # [B, K, P]
        deltas = deltas.reshape(*shape, 4).transpose(1, 2)[:, 1:]
        boxes = shifted(proposals[:, None], deltas / self.delta_weights)
        usable = exist[:, None] & (extent(boxes, self.frame) >= SMALLEST_DETECTION)
        scores = torch.where(usable, scores, ABSENT)

        # A class's best box always survives, so the best n objects are among the best n classes.
        objects, (classes, count) = self.config.objects, scores.shape[1:]
        leading = scores.amax(-1).topk(min(objects, classes)).indices  # [B, G]
        boxes = take(boxes.flatten(2), leading).unflatten(2, (count, 4)).clamp(0.0, self.frame)
        kept = nms(boxes, take(scores, leading), objects, self.most_iou)
        return kept._replace(groups=1 + leading.gather(1, kept.groups))
