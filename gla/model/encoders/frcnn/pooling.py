"""torchvision's MultiScaleRoIAlign as one GridSample."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.model.encoders.boxes import UNIT

SAMPLES = 2  # along each side of a bin
# A box of this many pixels a side for each pixel of a map's stride is pooled from that map or a
# coarser one (Lin et al. 2017, Eq. 1, with torchvision's allowance for rounding).
SIDE_PER_STRIDE = 224 / 16 * 2**-1e-6
_OFF_THE_MAP = -3.0


class RoiPooling(nn.Module):
    """The maps are stacked into one tall sheet, so that a box is sampled once, not once a map."""

    layout: Tensor
    bounds: Tensor
    steps: Tensor
    sheet_size: Tensor

    def __init__(self, image_size: int, strides: Sequence[int], bins: int) -> None:
        super().__init__()
        self.bins = bins
        sizes = [image_size // stride for stride in strides]
        tops = itertools.accumulate([0, *sizes[:-1]])
        layout = [
            (UNIT / s, size, 0, top) for s, size, top in zip(strides, sizes, tops, strict=True)
        ]
        bounds = [*(SIDE_PER_STRIDE * stride for stride in strides[1:]), 2 * image_size]
        samples = SAMPLES * bins
        self.register_buffer("layout", torch.tensor(layout))
        self.register_buffer("bounds", torch.tensor(bounds) / UNIT)
        self.register_buffer("steps", (torch.arange(samples)[:, None] + 0.5) / samples)
        self.register_buffer("sheet_size", torch.tensor([sizes[0], sum(sizes)]).float())

    def forward(self, maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """Maps [B, C, ., .] and boxes [B, P, 4] inside the frame, to [B*P, C * bins * bins]."""
        layout = functional.embedding(self.levels(boxes), self.layout)[:, :, None]
        scale, size, origin = layout[..., :1], layout[..., 1:2], layout[..., 2:]  # of a box's map
        corners = boxes[:, :, None] * scale
        # torchvision widens a box to one cell, which can take samples past the map's far edge.
        span = (corners[..., 2:] - corners[..., :2]).maximum(torch.ones_like(self.sheet_size))
        points = corners[..., :2] + span * self.steps  # [B, P, samples, 2] in cells
        inside = points <= size
        points = (points.minimum(size - 1) + origin + 0.5) * (2 / self.sheet_size) - 1
        x, y = torch.where(inside, points, _OFF_THE_MAP).split(1, dim=-1)
        grid = torch.cat(torch.broadcast_tensors(x[:, :, None], y[:, :, :, None]), dim=-1)

        _, channels, _, width = maps[0].shape
        sheet = torch.cat([functional.pad(m, (0, width - m.shape[-1])) for m in maps], dim=2)
        samples = functional.grid_sample(sheet, grid.flatten(1, 2), align_corners=False)
        pooled = functional.avg_pool2d(samples, SAMPLES)  # [B, C, P*bins, bins]
        pooled = pooled.reshape(-1, channels, boxes.shape[1], self.bins**2)
        return pooled.transpose(1, 2).reshape(-1, channels * self.bins**2)

    def levels(self, boxes: Tensor) -> Tensor:
        """The map [B, P] that each box reads."""
        width, height = (boxes[..., 2:] - boxes[..., :2]).split(1, dim=-1)
        return torch.ge((width * height).sqrt(), self.bounds).sum(-1)
