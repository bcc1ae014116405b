"""A user's module behind the encoder contract, which is checked on real photos."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gla.core.search import check_count
from gla.errors import CheckpointError, OptionError, one_line
from gla.importing import encoder_outputs as outputs
from gla.importing.encoder_outputs import CONTRACT, ContractError
from gla.importing.misfits import shape_text
from gla.model.encoders.base import Encoder, EncoderConfig, Encoding
from gla.photos.finding import sample_photos
from gla.photos.pixels import load_pixels

SETTINGS = ("image_size", "score_threshold", "labels")
LARGEST_IMAGE = 4096
PROBED_PHOTOS = 3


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

        try:
            features, _, boxes, *_ = self._probe(size)
        except ContractError as fault:
            raise CheckpointError(f"the encoder {self._name} {fault}") from fault.__cause__
        _, self._rows, self.feature_width = features.shape
        # With no threshold known, the gate excuses no difference in the mask as a near-tie.
        threshold = self._setting("score_threshold", score_threshold)
        self.config = EncoderConfig(
            name=self._name,
            detector="",
            scene="",
            image_size=int(size),
            objects=boxes.shape[1],
            score_threshold=math.inf if threshold is None else float(threshold),
        )

    @property
    def rows(self) -> int:
        return self._rows

    def forward(self, pixels: Tensor) -> Encoding:
        return outputs.in_bundle_types(outputs.as_encoding(self.module(pixels)))

    def _setting(self, name: str, given: Any) -> Any:
        places = (self.module, getattr(self.module, "config", None))
        values = (given, *(getattr(place, name, None) for place in places))
        return next((value for value in values if value is not None), None)

    @torch.no_grad()
    def _probe(self, size: int) -> Encoding:
        photos = sample_photos()[:PROBED_PHOTOS]
        pixels = torch.tensor(np.stack([load_pixels(photo, size).square for photo in photos]))
        together, alone = self._checked(pixels), self._checked(pixels[-1:])
        if together.features.shape[1:] != alone.features.shape[1:]:
            raise ContractError(
                f"gives features {shape_text(together.features.shape)} for one batch and "
                f"{shape_text(alone.features.shape)} for another; pad to a fixed number of "
                "objects, and mask the padding"
            )
        scene = alone.features[0, 0]
        if (together.features[-1, 0] - scene).norm() > 1e-3 * scene.norm():
            raise ContractError(
                "gives a photo other features alone than in a batch; it must use no random "
                "numbers and no statistics of the batch"
            )
        return together

    def _checked(self, pixels: Tensor) -> Encoding:
        try:
            output = self.module(pixels.clone())
        except Exception as cause:  # the user's code may raise anything
            raise ContractError(
                f"fails on pixels {shape_text(pixels.shape)} with {type(cause).__name__}: "
                f"{one_line(cause)}; {CONTRACT}, on the CPU and in fp32"
            ) from cause
        encoding = outputs.as_encoding(output)
        outputs.check_shapes(encoding, len(pixels))
        outputs.check_values(encoding, len(self.label_names))
        return outputs.in_bundle_types(encoding)


def _names_in_order(names: Any) -> tuple[str, ...]:
    if isinstance(names, Mapping):
        by_number = {int(number): name for number, name in names.items()}
        names = [by_number.get(number, number) for number in range(max(by_number, default=-1) + 1)]
    return () if names is None else tuple(map(str, names))
