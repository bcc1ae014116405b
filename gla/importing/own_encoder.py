"""A user's module behind the encoder contract, which is checked on real photos."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.core.search import check_count
from gla.errors import CheckpointError, OptionError, one_line
from gla.importing.misfits import shape_text
from gla.model.encoders.base import Encoder, EncoderConfig, Encoding
from gla.photos.finding import sample_photos
from gla.photos.pixels import load_pixels

SETTINGS = ("image_size", "score_threshold", "labels")
LARGEST_IMAGE, MOST_ROWS = 4096, 1024
PROBED_PHOTOS = 3
_CONTRACT = (
    "an encoder takes uint8 pixels [B, S, S, 3], normalises them itself, and returns features "
    "[B, 1+n, D], mask [B, 1+n], boxes [B, n, 4], labels [B, n] and scores [B, n]"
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
        self.module = module
        self.eval()
        self._name = type(module).__name__
        size = self._setting("image_size", image_size)
        if size is None:
            raise OptionError(f"the encoder {self._name} has no image_size; give --image-size")
        check_count("image_size", size, 1, LARGEST_IMAGE)
        self.label_names = _names_in_order(self._setting("label_names", labels))

        features = self._probe(size).features
        self.feature_width = features.shape[2]
        # With no threshold known, the gate excuses no difference in the mask as a near-tie.
        threshold = self._setting("score_threshold", score_threshold)
        self.config = EncoderConfig(
            name=self._name,
            detector="",
            scene="",
            image_size=int(size),
            objects=features.shape[1] - 1,
            score_threshold=math.inf if threshold is None else float(threshold),
        )

    def forward(self, pixels: Tensor) -> Encoding:
        return _in_bundle_form(self._as_encoding(self.module(pixels)))

    def _setting(self, name: str, given: Any) -> Any:
        places = (self.module, getattr(self.module, "config", None))
        values = (given, *(getattr(place, name, None) for place in places))
        return next((value for value in values if value is not None), None)

    def _broken(self, fault: str) -> CheckpointError:
        return CheckpointError(f"the encoder {self._name} {fault}")

    def _as_encoding(self, output: Any) -> Encoding:
        if hasattr(output, "features"):
            output = {name: getattr(output, name, None) for name in Encoding._fields}
        if isinstance(output, Mapping):
            if lacking := [name for name in Encoding._fields if output.get(name) is None]:
                raise self._broken(f"returns no {', '.join(lacking)}; {_CONTRACT}")
            output = [output[name] for name in Encoding._fields]
        parts = list(output) if isinstance(output, tuple | list) else [output]
        if len(parts) != len(Encoding._fields) or not all(isinstance(p, Tensor) for p in parts):
            kinds = ", ".join(type(part).__name__ for part in parts)
            raise self._broken(f"returns ({kinds}); {_CONTRACT}")
        return Encoding(*parts)

    @torch.no_grad()
    def _probe(self, size: int) -> Encoding:
        photos = sample_photos()[:PROBED_PHOTOS]
        pixels = torch.tensor(np.stack([load_pixels(photo, size).square for photo in photos]))
        together, alone = self._checked(pixels), self._checked(pixels[-1:])
        if together.features.shape[1:] != alone.features.shape[1:]:
            raise self._broken(
                f"gives features {shape_text(together.features.shape)} for one batch and "
                f"{shape_text(alone.features.shape)} for another; pad to a fixed number of "
                "objects, and mask the padding"
            )
        scene = alone.features[0, 0]
        if (together.features[-1, 0] - scene).norm() > 1e-3 * scene.norm():
            raise self._broken(
                "gives a photo other features alone than in a batch; it must use no random "
                "numbers and no statistics of the batch"
            )
        return together

    def _checked(self, pixels: Tensor) -> Encoding:
        try:
            output = self.module(pixels.clone())
        except Exception as cause:  # the user's code may raise anything
            raise self._broken(
                f"fails on pixels {shape_text(pixels.shape)} with {type(cause).__name__}: "
                f"{one_line(cause)}; {_CONTRACT}, on the CPU and in fp32"
            ) from cause
        encoding = self._as_encoding(output)
        self._check_shapes(encoding, len(pixels))
        self._check_values(encoding)
        return _in_bundle_form(encoding)

    def _check_shapes(self, encoding: Encoding, batch: int) -> None:
        shape = encoding.features.shape
        if len(shape) != 3 or shape[0] != batch or 0 in shape:
            raise self._broken(f"returns features {shape_text(shape)} for B = {batch}; {_CONTRACT}")
        if (rows := shape[1]) > MOST_ROWS:
            raise self._broken(f"returns {rows} rows a photo, and the most is {MOST_ROWS}")
        objects = (batch, rows - 1)
        needed_shapes = (shape, (batch, rows), (*objects, 4), objects, objects)
        for name, tensor, needed in zip(Encoding._fields, encoding, needed_shapes, strict=True):
            if tensor.shape != needed:
                raise self._broken(
                    f"returns {name} {shape_text(tensor.shape)}, but with features "
                    f"{shape_text(shape)}, whose row 0 is the scene, that must be "
                    f"{shape_text(needed)}"
                )

    def _check_values(self, encoding: Encoding) -> None:
        features, mask, boxes, labels, scores = encoding
        if not ((mask == 0) | (mask == 1)).all():
            raise self._broken("returns a mask that is not true or 1 where the decoder may look")
        if not mask.any():
            raise self._broken("masks every row; the mask must be true where the decoder may look")
        for name, tensor in (("features", features), ("boxes", boxes), ("scores", scores)):
            if not tensor.isfinite().all():
                raise self._broken(f"returns NaN or infinity in its {name}; pad with zeros")
        shown = mask[:, 1:].bool()
        # A box may pass the photo's edge a little.
        if (far := boxes[shown][boxes[shown].abs() > 2]).numel():
            raise self._broken(
                f"returns a box corner of {far[0]:g}; give fractions of the photo, not pixels"
            )
        named = len(self.label_names)
        if named and (unnamed := labels[shown & ((labels < 0) | (labels >= named))]).numel():
            raise self._broken(
                f"returns the label {unnamed[0]:g}, but has names for 0 to {named - 1} only; "
                "does the list lack the background?"
            )


def _names_in_order(names: Any) -> tuple[str, ...]:
    if isinstance(names, Mapping):
        by_number = {int(number): name for number, name in names.items()}
        names = [by_number.get(number, number) for number in range(max(by_number, default=-1) + 1)]
    return () if names is None else tuple(map(str, names))


def _in_bundle_form(encoding: Encoding) -> Encoding:
    features, mask, boxes, labels, scores = encoding
    if features.shape[1] == 1:  # a graph has no empty axes, so add one masked object
        features = functional.pad(features, (0, 0, 0, 1))
        mask = functional.pad(mask.float(), (0, 1))
        scores = labels = mask[:, 1:]
        boxes = scores[..., None].expand(-1, -1, 4)
    return Encoding(features.float(), mask.bool(), boxes.float(), labels.long(), scores.float())
