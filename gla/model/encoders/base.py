"""What every encoder promises the decoder."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn


class Encoding(NamedTuple):
    """An encoder's output. Row 0 of `features` is the whole scene; row 1 + i is object i."""

    features: Tensor  # [B, 1+n, D]
    mask: Tensor  # [B, 1+n] bool, true where the decoder may look
    boxes: Tensor  # [B, n, 4] left, top, right, bottom as fractions of the photo
    labels: Tensor  # [B, n] int64
    scores: Tensor  # [B, n]


class Rivals(NamedTuple):
    """Every object that one photo could give if near-ties inside the encoder fell either way."""

    features: Tensor  # [R, D]
    boxes: Tensor  # [R, 4]
    labels: Tensor  # [R]
    scores: Tensor  # [R]
    certain: Tensor  # [R] bool, true for those that it gives however they fall


@dataclass(frozen=True)
class EncoderConfig:
    """What every encoder's config has. `encoder_configs.encoder_config` makes one by name."""

    name: str = "detr-dinov2"
    detector: str = "facebook/detr-resnet-50"  # a Hugging Face name, or a folder
    scene: str = "facebook/dinov2-small"
    image_size: int = 320
    scene_size: int = 224
    objects: int = 10
    score_threshold: float = 0.5


class Encoder(nn.Module):
    """Maps uint8 pixels [B, S, S, 3] to an `Encoding`."""

    config: EncoderConfig
    feature_width: int
    label_names: tuple[str, ...]

    def rivals(self, pixels: Tensor, tolerance: float) -> Rivals | None:
        """For one photo [S, S, 3]; None if the encoder's only choice is its final one."""
        return None
