"""An encoder's rows for the training photos."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gla.core.files import cache_folder, key_of
from gla.model.encoders.base import Encoder
from gla.training.cache import weights_digest
from gla.training.frozen import Frozen
from gla.version import PREPROCESSING


class PhotoFeatures(NamedTuple):
    features: Tensor  # [N, F, D] fp16
    mask: Tensor  # [N, F] bool

    def cropped(self, rows: int, width: int) -> "PhotoFeatures":
        return PhotoFeatures(self.features[:, :rows, :width], self.mask[:, :rows])


class Calling(nn.Module):
    """Lets `outputs`, which runs some of the encoder, be traced and moved with its weights."""

    def __init__(self, encoder: Encoder, outputs: Callable[[Tensor], tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.encoder, self._outputs = encoder, outputs

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return self._outputs(pixels)


def feature_folder(encoder: Encoder) -> Path:
    # The weights stand for the commit, so writing one out after a hub name changes nothing.
    config = {
        key: value.partition("@")[0] if isinstance(value, str) else value
        for key, value in asdict(encoder.config).items()
    }
    return cache_folder() / "features" / key_of(config, weights_digest(encoder), PREPROCESSING)


def cached_features(encoder: Encoder, photos: Sequence[Path], device: str) -> PhotoFeatures:
    if not photos:
        features = torch.empty(0, encoder.rows, encoder.feature_width, dtype=torch.float16)
        return PhotoFeatures(features, torch.empty(0, encoder.rows, dtype=torch.bool))
    tables = [float(table.double().sum()) for table in encoder.tables().values()]
    folder = feature_folder(encoder) / (key_of(tables) if tables else "")
    network, names = Calling(encoder, lambda pixels: encoder(pixels)[:2]), PhotoFeatures._fields
    frozen = Frozen(network=network, outputs=names, folder=folder, device=device)
    return PhotoFeatures(*map(frozen.of_photos(photos, encoder.config.image_size).stacked, names))
