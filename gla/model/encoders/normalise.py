"""The first step inside an encoder's graph."""

import torch
from torch import Tensor, nn

from gla.model.encoders.base import EncoderConfig
from gla.model.encoders.configs import with_preprocessing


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
