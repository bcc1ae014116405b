"""What the detection head might have found in an image of which there is no photo."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gla.datasets.coco import Box
from gla.model.encoders.regions.head import area
from gla.model.encoders.regions.rows import Objects, RegionRows
from gla.model.encoders.word_rows import unit
from gla.training.layouts import area_of, jittered, padded
from gla.training.siglip.simulation import noise_like

SLOTS = 16  # true objects kept for each image
# A class's presence and a box's score, as logits: a mean for a box that fills the photo, what each
# halving of the box's side takes off, and a deviation. They follow the head on held-out photos.
PRESENCE_LOGIT, SCORE_LOGIT = (7.8, 1.75, 3.7), (0.35, 0.45, 0.8)
FALSE_ALARM_LOGIT = (0.2, 1.4)  # the mean and deviation for a class that is not there
RENAME_RATE, RENAME_SIMILARITY = 0.3, 0.4  # of a box, after a likely noun that is near its class


def packed(boxes: Sequence[list[Box]]) -> tuple[Tensor, Tensor]:
    """Classes [I, SLOTS], -1 where there is none, and corners. Each class's largest come first."""
    rows = []
    for own in boxes:
        ranked = sorted(own, key=area_of, reverse=True)
        largest = {box.label: box for box in reversed(ranked)}
        rows.append(sorted(ranked, key=lambda box: largest[box.label] is not box))
    return padded(rows, SLOTS)


def classes_of(labels: Tensor, classes: int) -> Tensor:
    """Which of them [I, K] are among `labels` [I, T]."""
    none = labels.new_zeros(len(labels), 1 + classes, dtype=torch.bool)
    return none.scatter(1, labels + 1, True)[:, 1:]


def random_corners(*shape: int) -> Tensor:
    sides = 0.15 + 0.8 * torch.rand(*shape, 1) * (0.7 + 0.3 * torch.rand(*shape, 2))
    low = (1 - sides) * torch.rand(*shape, 2)
    return torch.cat([low, low + sides], dim=-1)


def detect(
    labels: Tensor, corners: Tensor, is_false: Tensor, classes: int, count: int
) -> tuple[Objects, Tensor]:
    """From true objects [B, T] and false alarms among them, to objects with no vectors yet.

    Also returns which of those [B, n] are the false alarms.
    """
    halvings = -area(corners).clamp(min=1e-4).log2() / 2
    luck = torch.randn(len(labels), classes).gather(1, labels.clamp(min=0))  # alike within a class

    def logits(mean: float, slope: float, deviation: float, noise: Tensor) -> Tensor:
        return mean - slope * halvings + deviation * noise

    presence = logits(*PRESENCE_LOGIT, luck)
    presence = torch.where(is_false, FALSE_ALARM_LOGIT[0] + FALSE_ALARM_LOGIT[1] * luck, presence)
    scores = logits(*SCORE_LOGIT, 0.6 * luck + 0.8 * torch.randn_like(luck)).sigmoid()
    scores = scores * presence.sigmoid() ** 0.25 * (labels >= 0)
    kinds = functional.one_hot(labels + 1, 1 + classes)[..., 1:]  # [B, T, K]

    corners = jittered(corners)
    best = torch.arange(len(labels))[:, None], scores.topk(min(count, labels.shape[1])).indices
    missing = (0, 0, 0, count - best[1].shape[1])
    class_scores = functional.pad((kinds * scores[..., None])[best], missing)
    boxes, present = functional.pad(corners[best], missing), kinds * presence.sigmoid()[..., None]
    objects = Objects(torch.empty(0), class_scores, boxes, present.amax(1))
    return objects, functional.pad(is_false[best], missing[2:])


def object_vectors(
    words: RegionRows, labels: Tensor, is_false: Tensor, scene: Tensor, voted: Tensor
) -> Tensor:
    """As `RegionRows.named_objects` would give [B, n, W], with those scenes and nouns."""
    classes = words.label_vectors[labels]
    likely = words.noun_vectors[voted.topk(words.noun_rows).indices]  # [B, k, W]
    similarity, nearest = (classes @ likely.mT).max(-1)
    nearest = nearest * ~is_false  # what the head mistook for its class is the photo's subject
    is_renamed = torch.rand(labels.shape) < torch.where(is_false, 1 - RENAME_RATE, RENAME_RATE)
    is_renamed &= is_false | (similarity > RENAME_SIMILARITY)
    others = likely[torch.arange(len(labels))[:, None], nearest]
    names = torch.where(is_renamed[..., None], others, classes)
    noise = noise_like(words.memory_values, labels.numel()).view_as(names)
    appearance = 0.5 * names + torch.rand(*labels.shape, 1) * scene[:, None] + 0.6 * noise
    return unit(names + unit(appearance))
