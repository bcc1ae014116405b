"""Fitting the detection head of siglip-regions on SigLIP's frozen patches."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import generalized_box_iou_loss

from gla.core.files import cache_folder, key_of
from gla.errors import GlaError
from gla.model.encoders.configs import SiglipRegionsConfig
from gla.model.encoders.regions.head import DetectionHead, area, best_objects, iou
from gla.model.encoders.regions.siglip import Patches, grid_side, load_vision
from gla.training.boxed_photos import BoxedPhoto, DetectorJob, Found
from gla.training.cache import Cache, weights_digest
from gla.training.frozen import Frozen
from gla.training.loop import Loop, Schedule
from gla.training.regions.simulation import classes_of
from gla.version import PREPROCESSING

ENTRY = "gla_head"  # of the file's metadata
# A patch learns a box if it is this near the centre: a fraction of the box's side, but no fewer
# and no more than so many patches.
CENTRE_FRACTION, CENTRE_PATCHES = 0.3, (0.6, 1.5)
CLASS_WEIGHT, BOX_WEIGHT, PRESENCE_WEIGHT = 3.0, 2.0, 0.12


def cached_patches(network: Patches, size: int, photos: Sequence[Path], device: str) -> Cache:
    folder = cache_folder() / "patches" / key_of(weights_digest(network), PREPROCESSING)
    frozen = Frozen(network=network, outputs=("patches",), folder=folder, device=device)
    return frozen.of_photos(photos, size)


def fit_head(
    job: DetectorJob, config: SiglipRegionsConfig, schedule: Schedule, device: str
) -> None:
    vision, _ = load_vision(config)
    patches = cached_patches(Patches(vision), config.image_size, job.files, device)
    classes = job.label_names[1:]
    torch.manual_seed(schedule.seed)
    head = DetectionHead(vision.config.hidden_size, grid_side(vision), len(classes)).to(device)

    def loss_of(batch: Tensor) -> Tensor:
        inputs = patches.stacked("patches", batch.tolist()).to(device).float()
        return head_loss(head, inputs, [job.photos[index] for index in batch.tolist()])

    @torch.no_grad()
    def detect(index: int) -> Found:
        predictions = head(patches.stacked("patches", [index]).to(device).float())
        (class_scores,), (boxes,) = best_objects(predictions, config.objects)
        scores, labels = class_scores.max(-1)
        return boxes, scores, labels + 1

    run = key_of(patches.folder.parts[-2:], job.key(), asdict(schedule))
    loop = Loop(head, schedule, job.progress, run)
    loop.fit("detection head", schedule.photo_batches(len(job.photos)), loss_of)
    job.finish(detect, head.state_dict(), {ENTRY: json.dumps({"classes": classes})})


def read_head(file: Path) -> tuple[dict[str, Tensor], list[str]]:
    """The weights that `fit_head` wrote, and the names of their classes."""
    try:
        with safe_open(file, "torch") as opened:
            classes = json.loads((opened.metadata() or {})[ENTRY])["classes"]
            return {name: opened.get_tensor(name) for name in opened.keys()}, classes  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, ValueError) as cause:
        raise GlaError(
            f"{file} is not a detection head; gla-train --fit-detector --encoder siglip-regions "
            "writes one"
        ) from cause


def head_loss(head: DetectionHead, patches: Tensor, photos: list[BoxedPhoto]) -> Tensor:
    """The quality focal loss (Li et al. 2020), GIoU, and cross-entropy for what is present."""
    logits, boxes, presence_logits = head(patches)
    corners, labels = (part.to(patches.device) for part in _padded(photos))
    owners, weights = _assigned(head, corners, labels >= 0)  # [B, P] each
    photo, patch = weights.nonzero().T
    true, weights = corners[photo, owners[photo, patch]], weights[photo, patch]
    found, total = boxes[photo, patch], weights.sum().clamp(min=1)
    box_loss = (weights * generalized_box_iou_loss(found, true)).sum() / total

    targets = torch.zeros_like(logits)
    positive = photo, patch, labels[photo, owners[photo, patch]]
    targets[positive] = iou(found.detach(), true).clamp(min=0.1)
    emphasis = (logits.detach().sigmoid() - targets).square()
    class_loss = functional.binary_cross_entropy_with_logits(
        logits, targets, emphasis, reduction="sum"
    ) / max(len(photo), 1)

    present = classes_of(labels, head.class_count).float()
    presence_loss = functional.binary_cross_entropy_with_logits(
        presence_logits, present, reduction="sum"
    ) / len(photos)
    loss: Tensor = CLASS_WEIGHT * class_loss + BOX_WEIGHT * box_loss
    return loss + PRESENCE_WEIGHT * presence_loss


def _padded(photos: list[BoxedPhoto]) -> tuple[Tensor, Tensor]:
    """Corners [B, T, 4] and classes [B, T], which are -1 where there is no box."""
    corners, labels = zip(*(photo.tensors(shortest_side=1e-3) for photo in photos), strict=True)
    return (
        functional.pad(pad_sequence(list(corners), batch_first=True), (0, 0, 0, 1)),
        functional.pad(pad_sequence(list(labels), batch_first=True), (0, 1)) - 1,
    )


def _assigned(head: DetectionHead, corners: Tensor, exists: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's box, the smallest that it is near, and its weight: 0 if it is near none."""
    centres, sides = (corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]
    reach = (CENTRE_FRACTION * sides).clamp(*(n / head.side for n in CENTRE_PATCHES))
    is_near = ((head.centres - centres[:, :, None]).abs() <= reach[:, :, None]).all(-1)  # [B, T, P]
    smallest, owners = torch.where(is_near & exists[..., None], area(corners)[..., None], 2).min(1)
    is_positive = (smallest < 2).float()
    patches_a_box = torch.zeros_like(exists, dtype=torch.float).scatter_add(1, owners, is_positive)
    # Or large boxes, which have many patches, would take all the learning.
    return owners, is_positive / patches_a_box.gather(1, owners).clamp(min=1).sqrt()
