"""The photos that a detector is fitted on and scored on, with their boxes."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from gla.datasets import photo_files
from gla.datasets.boxes import Box, read_instances
from gla.errors import GlaError
from gla.training.data import at_most, held_out_names
from gla.training.detector.network import Target
from gla.training.feature_cache import sha256_of_photo

SHORTEST_SIDE = 1.0  # pixels. The regression target of a box with no width is infinite.


@dataclass(frozen=True)
class DetectorData:
    instances: Path
    folder: Path
    hold_out: float  # the share of the photos
    most_photos: int | None


class BoxedPhoto(NamedTuple):
    file: Path
    sha256: str
    boxes: list[Box]
    crowds: list[Box]

    def target(self, size: int, device: str) -> Target:
        corners = torch.tensor([box.corners for box in self.boxes]).view(-1, 4).clamp(0, 1) * size
        labels = torch.tensor([box.label for box in self.boxes], dtype=torch.int64)
        usable = (corners[:, 2:] - corners[:, :2]).amin(1) >= SHORTEST_SIDE
        return {"boxes": corners[usable].to(device), "labels": labels[usable].to(device)}


def read_photos(data: DetectorData) -> tuple[list[BoxedPhoto], list[BoxedPhoto], tuple[str, ...]]:
    """Those to fit on, those that are held out, and the names of the classes."""
    instances = read_instances(data.instances)
    images = at_most(instances.images, data.most_photos)
    held = held_out_names(images, data.hold_out)
    fitted_on: list[BoxedPhoto] = []
    held_out: list[BoxedPhoto] = []
    for image, file in zip(images, photo_files(images, data.instances, data.folder), strict=True):
        boxes, crowds = (kind.get(image.id, []) for kind in (instances.boxes, instances.crowds))
        photo = BoxedPhoto(file, sha256_of_photo(file), boxes, crowds)
        (held_out if image.file_name in held else fitted_on).append(photo)
    if not any(photo.boxes for photo in fitted_on):
        raise GlaError(f"{data.instances}: none of the photos to fit on has a box")
    return fitted_on, held_out, instances.label_names
