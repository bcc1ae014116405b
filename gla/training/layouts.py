"""Training rows for layouts: images whose captions and boxes are known, but not their pixels.

Clean boxes with blank appearance would let the decoder tell layouts from photos, and keep what it
learns from each apart. So the boxes get a detector's kinds of error, and appearance is borrowed
from photos that were described in similar words.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from gla.datasets import CaptionedImage
from gla.datasets.coco import Box, read_instances
from gla.errors import GlaError
from gla.model.encoders.base import Encoder
from gla.model.encoders.boxes import box_geometry
from gla.training.feature_cache import PhotoFeatures

LOOKALIKES = 6
# A box of this fraction of the frame is found half the time; the odds rise with its side.
HALF_FOUND_AREA = 0.002
DUPLICATE_RATE = 0.25
WRONG_CLASS_RATE = 0.04
BOX_JITTER = 0.06


def boxes_of(
    images: Sequence[CaptionedImage], boxes_file: Path, label_names: tuple[str, ...]
) -> list[list[Box]]:
    boxes = read_instances(boxes_file, label_names).boxes
    if not any(image.id in boxes for image in images):
        raise GlaError(f"{boxes_file}: none of its boxes is of an image that has a caption")
    return [boxes.get(image.id, []) for image in images]


def padded(boxes: Iterable[list[Box]], count: int) -> tuple[Tensor, Tensor]:
    """Of each image's first boxes: classes [I, count], -1 where there is none, and corners."""
    rows = [(own + [Box(-1, (0.0, 0.0, 0.0, 0.0))] * count)[:count] for own in boxes]
    labels = torch.tensor([[box.label for box in row] for row in rows], dtype=torch.int64)
    corners = torch.tensor([[box.corners for box in row] for row in rows])
    return labels.view(-1, count), corners.view(-1, count, 4)


def jittered(corners: Tensor) -> Tensor:
    """Boxes [B, n, 4], as inexact as a detector's."""
    sides = (corners[..., 2:] - corners[..., :2]).repeat(1, 1, 2)
    corners = (corners + BOX_JITTER * sides * torch.randn_like(corners)).clamp(0, 1)
    corners[..., 2:] = corners[..., 2:].maximum(corners[..., :2])
    return corners


class Layouts:
    def __init__(self, boxes: Sequence[list[Box]], encoder: Encoder) -> None:
        self._classes = len(encoder.label_names)
        self._appearance_width = encoder.feature_width - encoder.layout_width
        self._threshold = encoder.config.score_threshold
        self._objects = encoder.config.objects
        largest = (sorted(each, key=area_of, reverse=True) for each in boxes)
        self.labels, self.corners = padded(largest, self._objects)
        self._every_label = self.labels[self.labels >= 0]

    def detect(self, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As if a detector had run: class probabilities [B, n, K], boxes, and a mask [B, n]."""
        labels = self.labels[chosen].repeat(1, 2)  # [B, 2n]; the second half are duplicates
        corners = jittered(self.corners[chosen].repeat(1, 2, 1))

        side = box_geometry(corners)[..., -1]
        chance = side / (side + HALF_FOUND_AREA**0.5)
        doubt = torch.rand_like(side) ** (1 + 6 * side)  # large objects are found with confidence
        chance[:, self._objects :] *= DUPLICATE_RATE
        doubt[:, self._objects :] **= 0.3
        found = (labels >= 0) & (torch.rand_like(chance) < chance)
        wrong = torch.rand_like(doubt) < WRONG_CLASS_RATE * 3 * doubt
        other = self._every_label[torch.randint(len(self._every_label), labels.shape)]
        labels = torch.where(wrong, other, labels).clamp(min=0)
        scores = 1 - (1 - self._threshold) * doubt

        probabilities = functional.one_hot(labels, self._classes) * scores[..., None]
        best = torch.arange(len(chosen))[:, None], (scores * found).topk(self._objects).indices
        return probabilities[best], corners[best], found[best]

    def sample(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """`DetrDinov2`'s features [B, 1+n, D], with blank appearance, and its mask."""
        probabilities, corners, found = self.detect(chosen)
        rows = torch.cat([probabilities, box_geometry(corners)], -1)
        features = functional.pad(rows, (self._appearance_width, 0, 1, 0))
        return features, functional.pad(found, (1, 0), value=True)

    def borrow_appearance(self, features: Tensor, lookalikes: PhotoFeatures) -> Tensor:
        """Give each layout its lookalike's scene, and each object the look of one of its class."""
        width, lent = self._appearance_width, lookalikes.features.float()
        own_labels, lent_labels = (
            rows[:, 1:, width : width + self._classes].argmax(-1) for rows in (features, lent)
        )
        matches = (own_labels[:, :, None] == lent_labels[:, None]) & lookalikes.mask[:, None, 1:]
        match = (matches * (1 + torch.rand(matches.shape))).argmax(-1)  # [B, n]
        objects = lent[torch.arange(len(lent))[:, None], 1 + match, :width]
        appearance = torch.cat([lent[:, :1, :width], objects * matches.any(-1, keepdim=True)], 1)
        return torch.cat([appearance, features[..., width:]], dim=-1)


def find_lookalikes(layout_words: Tensor, photo_words: Tensor) -> Tensor:
    """Each layout's nearest photos [N, LOOKALIKES] by tf-idf, from sparse word counts [., V]."""
    photos = photo_words.to_dense().sqrt()
    holders = torch.bincount(layout_words.indices()[1], minlength=photos.shape[1])
    rarity = (len(layout_words) / holders.clamp(min=1)).log()
    photos = (functional.normalize(photos * rarity) * rarity).T.contiguous()
    layouts = layout_words.sqrt()
    count = min(LOOKALIKES, photos.shape[1])
    parts = (layouts.index_select(0, part) for part in torch.arange(len(layouts)).split(2048))
    return torch.cat([(part @ photos).topk(count).indices for part in parts])


def area_of(box: Box) -> float:
    left, top, right, bottom = box.corners
    return (right - left) * (bottom - top)
