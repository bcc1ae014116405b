"""What fitting any detector takes: photos with their boxes, and the file to write."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save
from torch import Tensor

from gla.core.files import key_of
from gla.core.outputs import check_output_file, write_atomically
from gla.datasets import photo_files
from gla.datasets.boxes import Box, read_instances
from gla.errors import GlaError
from gla.training.average_precision import ap50
from gla.training.data import at_most, held_out_names
from gla.training.frozen import sha256_of_photo

log = logging.getLogger("gla")
Found = list[tuple[Box, float]]  # one photo's detections, with their scores


class BoxedPhoto(NamedTuple):
    file: Path
    boxes: list[Box]
    crowds: list[Box]

    def tensors(self, shortest_side: float) -> tuple[Tensor, Tensor]:
        """The corners [n, 4] and labels [n] of its boxes, but for those too thin to learn."""
        corners = torch.tensor([box.corners for box in self.boxes]).view(-1, 4).clamp(0, 1)
        labels = torch.tensor([box.label for box in self.boxes], dtype=torch.int64)
        usable = (corners[:, 2:] - corners[:, :2]).amin(1) >= shortest_side
        return corners[usable], labels[usable]


@dataclass(frozen=True, kw_only=True)
class DetectorJob:
    photos: list[BoxedPhoto]  # to fit on
    held_out: list[BoxedPhoto]
    label_names: tuple[str, ...]  # the background first
    output: Path
    force: bool

    @classmethod
    def read(
        cls,
        boxes: Path,
        folder: Path,
        output: Path,
        *,
        hold_out: float,
        most_photos: int | None,
        force: bool,
        other_inputs: Sequence[object],
    ) -> "DetectorJob":
        if output.suffix != ".safetensors" or output.is_dir():
            raise GlaError(f"{output}: a detector is one file; give -o NAME.safetensors")
        check_output_file(output, force=force, inputs=[boxes, *other_inputs])
        instances = read_instances(boxes)
        images = at_most(instances.images, most_photos)
        held = held_out_names(images, hold_out)
        photos: list[BoxedPhoto] = []
        held_out: list[BoxedPhoto] = []
        for image, file in zip(images, photo_files(images, boxes, folder), strict=True):
            own = (kind.get(image.id, []) for kind in (instances.boxes, instances.crowds))
            (held_out if image.file_name in held else photos).append(BoxedPhoto(file, *own))
        if not any(photo.boxes for photo in photos):
            raise GlaError(f"{boxes}: none of the photos to fit on has a box")
        if hold_out and not any(photo.boxes for photo in held_out):
            log.warning("no held-out photo has a box, so the detector will not be scored")
        names = instances.label_names
        return cls(photos=photos, held_out=held_out, label_names=names, output=output, force=force)

    @property
    def files(self) -> list[Path]:
        """Those to fit on come first."""
        return [photo.file for photo in self.photos + self.held_out]

    @property
    def progress(self) -> Path:
        return self.output.with_name(self.output.name + ".progress")

    def key(self) -> str:
        return key_of(self.label_names, [(sha256_of_photo(p.file), p.boxes) for p in self.photos])

    def report(self, detect: Callable[[int], Found]) -> dict[str, Any]:
        """`detect` takes a photo's place among `files`."""
        held, score = self.held_out, None
        if any(photo.boxes for photo in held):
            found = [detect(len(self.photos) + number) for number in range(len(held))]
            score = ap50([photo.boxes for photo in held], [photo.crowds for photo in held], found)
        return {"photos": len(self.photos), "held_out": len(held), "ap50": score}

    def save(self, weights: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
        check_output_file(self.output, force=self.force)  # hours have passed
        write_atomically(self.output, save(dict(weights), metadata))
        self.progress.unlink(missing_ok=True)
        log.info("saved %s", self.output)
