"""What fitting any detector takes: photos with their boxes, and the file to write."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save
from torch import Tensor

from gla.core.files import key_of
from gla.core.outputs import check_output_file, write_atomically
from gla.datasets.coco import Box, read_instances
from gla.errors import GlaError
from gla.training.average_precision import ap50
from gla.training.data import Data, Photos, split_photos
from gla.training.frozen import sha256_of_photo

log = logging.getLogger("gla")
Found = tuple[Tensor, Tensor, Tensor]  # a photo's corners [n, 4] as fractions, scores and labels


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


class DetectorJob:
    ap50: float | None = None  # on the held-out photos, once it is finished

    def __init__(self, data: Data, output: Path, force: bool) -> None:
        assert data.photos
        self.output, self._force = output, force
        self.progress = output.with_name(output.name + ".progress")
        images, self.label_names, boxes, crowds = read_instances(data.photos[0])

        def with_boxes(part: Photos) -> list[BoxedPhoto]:
            pairs = zip(part.files, part.images, strict=True)
            return [BoxedPhoto(f, boxes.get(i.id, []), crowds.get(i.id, [])) for f, i in pairs]

        self.photos, self.held_out = map(with_boxes, split_photos(images, data))
        self.files = [photo.file for photo in self.photos + self.held_out]
        if not any(photo.boxes for photo in self.photos):
            raise GlaError(f"{data.photos[0]}: none of the photos to fit on has a box")
        if data.hold_out and not any(photo.boxes for photo in self.held_out):
            log.warning("no held-out photo has a box, so the detector will not be scored")
        log.info("fitting on %d photos", len(self.photos))

    def key(self) -> str:
        return key_of(self.label_names, [(sha256_of_photo(p.file), p.boxes) for p in self.photos])

    def finish(
        self, detect: Callable[[int], Found], weights: Mapping[str, Tensor], about: dict[str, str]
    ) -> None:
        """Scores and saves the detector. `detect` takes a photo's place among `files`."""
        boxes, crowds = [p.boxes for p in self.held_out], [p.crowds for p in self.held_out]
        if any(boxes):
            found = list(map(detect, range(len(self.photos), len(self.files))))
            self.ap50 = ap50(boxes, crowds, found)
        check_output_file(self.output, force=self._force)  # hours have passed
        write_atomically(self.output, save({name: t.cpu() for name, t in weights.items()}, about))
        self.progress.unlink(missing_ok=True)
        log.info("saved %s", self.output)
