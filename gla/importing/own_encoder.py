"""A user's module behind the encoder contract, which is checked on real photos."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gla.bundle.manifest import ENCODER_OUTPUTS
from gla.core.search import check_count
from gla.errors import CheckpointError, OptionError, one_line
from gla.model.encoders.base import Encoder, EncoderConfig, Encoding
from gla.photos.finding import sample_photos
from gla.photos.pixels import load_pixels

SETTINGS = ("image_size", "score_threshold", "labels")
LARGEST_IMAGE, MOST_ROWS, PROBED_PHOTOS = 4096, 1024, 3
CONTRACT = (
    "an encoder takes uint8 pixels [B, S, S, 3], normalises them itself, and returns features (a "
    "vector [B, D], rows [B, R, D] or a square grid), then optionally mask [B, R], and with a "
    "detector also boxes [B, n, 4], labels [B, n] and scores [B, n]"
)


class OwnEncoder(Encoder):
    def __init__(
        self,
        module: nn.Module,
        image_size: int | None = None,
        score_threshold: float | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        """A setting that is None is read from the module, or from its `config`."""
        super().__init__()
        self.module, self._name = module, type(module).__name__
        self.eval()
        if (size := self._setting("image_size", image_size)) is None:
            raise OptionError(f"the encoder {self._name} has no image_size; give --image-size")
        check_count("image_size", size, 1, LARGEST_IMAGE)
        names = self._setting("label_names", labels, ())
        if isinstance(names, Mapping):
            by_number = {int(number): name for number, name in names.items()}
            names = [by_number.get(n, n) for n in range(max(by_number, default=-1) + 1)]
        self.label_names = tuple(map(str, names))

        features, _, boxes, *_ = self._probe(size)
        self.feature_width = features.shape[2]
        self.boxless_rows = features.shape[1] - 1 - boxes.shape[1]
        self.config = EncoderConfig(
            name=self._name,
            detector="",
            scene="",
            image_size=int(size),
            objects=boxes.shape[1],
            # With no threshold known, the gate excuses no difference in the mask as a near-tie.
            score_threshold=float(self._setting("score_threshold", score_threshold, math.inf)),
        )

    def forward(self, pixels: Tensor) -> Encoding:
        features, mask, boxes, labels, scores = self._five_outputs(self.module(pixels))
        return Encoding(features.float(), mask.bool(), boxes.float(), labels.long(), scores.float())

    def _setting(self, name: str, given: Any, default: Any = None) -> Any:
        places = (self.module, getattr(self.module, "config", None))
        values = (given, *(getattr(place, name, None) for place in places))
        return next((value for value in values if value is not None), default)

    def _breach(self, fault: str) -> CheckpointError:
        return CheckpointError(f"the encoder {self._name} {fault}")

    def _five_outputs(self, output: Any) -> list[Tensor]:
        """With no mask, every row is shown; with no boxes, there are no objects."""
        if hasattr(output, "features"):
            parts = [getattr(output, name, None) for name in ENCODER_OUTPUTS]
        elif isinstance(output, Mapping):
            parts = [output.get(name) for name in ENCODER_OUTPUTS]
        else:
            parts = list(output) if isinstance(output, tuple | list) else [output]
        match [*parts, *[None] * (5 - len(parts))]:
            case [Tensor() as features, Tensor() | None as mask, None, None, None]:
                none = torch.zeros(features.shape[0], 0)
                objects = [torch.zeros(features.shape[0], 0, 4), none.long(), none]
            case [Tensor() as features, Tensor() | None as mask, Tensor(), Tensor(), Tensor()]:
                objects = cast(list[Tensor], parts[2:])
            case _:
                kinds = ", ".join(type(part).__name__ for part in parts)
                raise self._breach(f"returns ({kinds}); {CONTRACT}")
        rows = self._as_rows(features)
        mask = torch.ones(rows.shape[:2], dtype=torch.bool) if mask is None else mask
        return [rows, mask, *objects]

    def _as_rows(self, features: Tensor) -> Tensor:
        """[B, R, D]. A grid's cells become rows from left to right, and then from top to bottom."""
        match features.shape[1:]:
            case [_]:
                return features[:, None]
            case [_, _]:
                return features
            case [height, width, depth] if height == width != depth:
                return features.flatten(1, 2)
            case [depth, height, width] if height == width != depth:
                return features.flatten(2).transpose(1, 2)
        raise self._breach(
            f"returns features {list(features.shape)}, in which the axis of the channels cannot be "
            "told; flatten them to [B, R, D]"
        )

    @torch.no_grad()
    def _probe(self, size: int) -> list[Tensor]:
        photos = sample_photos()[:PROBED_PHOTOS]
        pixels = torch.tensor(np.stack([load_pixels(photo, size).square for photo in photos]))
        outputs = self._checked(pixels)
        last, alone = outputs[0][-1].float(), self._checked(pixels[-1:])[0][0].float()
        if last.shape != alone.shape or (last[0] - alone[0]).norm() > 1e-3 * alone[0].norm():
            raise self._breach(
                "gives a photo other features alone than in a batch; it must pad to a fixed number "
                "of objects, and use no random numbers and no statistics of the batch"
            )
        return outputs

    def _checked(self, pixels: Tensor) -> list[Tensor]:
        try:
            output = self.module(pixels.clone())
        except Exception as cause:  # the user's code may raise anything
            raise self._breach(
                f"fails on pixels {list(pixels.shape)} with {type(cause).__name__}: "
                f"{one_line(cause)}; {CONTRACT}, on the CPU and in fp32"
            ) from cause
        features, mask, boxes, labels, _ = outputs = self._five_outputs(output)
        batch, (_, rows, width) = len(pixels), features.shape
        if not 0 < rows <= MOST_ROWS or not width:
            raise self._breach(f"returns {rows} rows {width} wide; give 1 to {MOST_ROWS} a photo")
        objects = [batch, min(boxes.shape[1], rows - 1) if boxes.ndim == 3 else rows - 1]
        shapes = [batch, rows, width], [batch, rows], [*objects, 4], objects, objects
        for name, tensor, needed in zip(ENCODER_OUTPUTS, outputs, shapes, strict=True):
            if list(tensor.shape) != needed:
                raise self._breach(
                    f"returns {name} {list(tensor.shape)}, but for {batch} photos and {rows} rows, "
                    f"of which the first is the scene, that must be {needed}"
                )
            if not tensor.isfinite().all():
                raise self._breach(f"returns NaN or infinity in its {name}; pad with zeros")
        if not mask.any() or not ((mask == 0) | (mask == 1)).all():
            raise self._breach("returns a mask that is not true or 1 where the decoder may look")
        shown, named = mask[:, 1 : 1 + boxes.shape[1]].bool(), len(self.label_names)
        if (boxes[shown].abs() > 2).any():  # a box may pass the photo's edge a little
            raise self._breach("returns boxes far outside 0 to 1; give fractions, not pixels")
        if named and (unnamed := labels[shown & ((labels < 0) | (labels >= named))]).numel():
            raise self._breach(
                f"returns the label {unnamed[0]:g}, but has names for 0 to {named - 1} only; does "
                "the list lack the background?"
            )
        return outputs
