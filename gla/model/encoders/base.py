"""What all encoders share: what they promise the decoder, and their first step."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gla.core.pins import Pin
from gla.model.encoders.configs import EncoderConfig, with_preprocessing
from gla.runtime.protocols import Encoded

__all__ = ["Encoder", "EncoderConfig", "Encoding", "Normalise"]


class Encoding(NamedTuple):
    """An encoder's output. Row 0 is the scene, row 1 + i is object i, and k more have no box."""

    features: Tensor  # [B, 1+n+k, D]
    mask: Tensor  # [B, 1+n+k] bool, true where the decoder may look
    boxes: Tensor  # [B, n, 4] left, top, right, bottom as fractions of the photo
    labels: Tensor  # [B, n] int64
    scores: Tensor  # [B, n]
    # Only an encoder with `confidence` gives these two.
    keywords: Tensor | None = None  # [B, 8] int64 labels, best first, then -1
    support: Tensor | None = None  # [B, V] over 0 for a word's thing if seen, under 0 if not

    def outputs(self) -> dict[str, Tensor]:
        """The five or seven that this encoder gives, by name."""
        return {name: part for name, part in self._asdict().items() if part is not None}

    def numpy(self) -> Encoded:
        return Encoded(**{name: part.numpy(force=True) for name, part in self.outputs().items()})

    @classmethod
    def of_scene(cls, scene: Tensor) -> "Encoding":
        """With the one row [B, D], and no objects."""
        count = scene.shape[0]
        return cls(
            scene[:, None],
            scene.new_ones(count, 1, dtype=torch.bool),
            scene.new_zeros(count, 0, 4),
            scene.new_zeros(count, 0, dtype=torch.int64),
            scene.new_zeros(count, 0),
        )


class Encoder(nn.Module):
    """Maps uint8 pixels [B, S, S, 3] to an `Encoding`."""

    config: EncoderConfig
    feature_width: int
    scene_width: int  # the columns that row 0 fills, in an encoder that can do without objects
    layout_width = 0  # the columns that end a row, if they hold an object's class and box
    boxless_rows = 0  # after the objects'
    label_names: tuple[str, ...]
    pins: Mapping[str, Pin] = MappingProxyType({})  # of its weights from huggingface.co, by name
    confidence: Mapping[str, float] = MappingProxyType({})  # as in a bundle's manifest

    @property
    def rows(self) -> int:
        return 1 + self.config.objects + self.boxless_rows

    def pinned_config(self) -> EncoderConfig:
        """With the commit behind each hub name written out."""

        def pinned(source: str) -> str:
            name = source.partition("@")[0]
            return f"{name}@{self.pins[name].revision}" if name in self.pins else source

        config = self.config
        return replace(config, detector=pinned(config.detector), scene=pinned(config.scene))

    def tables(self) -> dict[str, Tensor]:
        """What training fitted inside it, which a checkpoint therefore stores."""
        return {}


class Normalise(nn.Module):
    """RGB uint8 pixels [B, S, S, 3] to the floats [B, 3, S, S] that a network was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        config = with_preprocessing(config)
        self.reverses_channels = config.channel_order == "bgr"
        grey_levels = 255 / config.pixel_range
        for name, values in (("mean", config.mean), ("std", config.std)):
            self.register_buffer(name, grey_levels * torch.tensor(values).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        # TensorRT takes uint8 only as the input of a cast, so the cast comes before the transpose.
        image = pixels.to(self.mean.dtype).permute(0, 3, 1, 2)
        if self.reverses_channels:
            image = torch.cat(image.split(1, dim=1)[::-1], dim=1)
        return (image - self.mean) / self.std
