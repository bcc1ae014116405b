"""SigLIP's vision network in two halves, so that a box's patches can be pooled on their own."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from gla.core.pins import Pin
from gla.errors import CheckpointError
from gla.model.encoders.base import Normalise
from gla.model.encoders.configs import SIGLIP_MEAN, EncoderConfig, PreprocessingConfig
from gla.model.encoders.pretrained import load_pretrained

SIGLIP_PREPROCESSING = PreprocessingConfig(mean=SIGLIP_MEAN, std=SIGLIP_MEAN)


def load_vision(config: EncoderConfig) -> tuple[Any, dict[str, Pin]]:
    vision, pins = load_pretrained("SiglipVisionModel", config.scene)
    if (size := vision.config.image_size) != config.scene_size:
        raise CheckpointError(f"{config.scene} needs --scene-size {size}")
    return vision, pins


def grid_side(vision: Any) -> int:
    return int(vision.config.image_size // vision.config.patch_size)


class Patches(nn.Module):
    def __init__(self, vision: Any) -> None:
        super().__init__()
        self.normalise = Normalise(SIGLIP_PREPROCESSING)
        self.embeddings, self.encoder = vision.embeddings, vision.encoder
        self.norm = vision.post_layernorm

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        """uint8 pixels [B, S, S, 3] to patches [B, P, E], row by row."""
        embedded = self.embeddings(self.normalise(pixels))
        return (self.norm(self.encoder(inputs_embeds=embedded).last_hidden_state),)


class Pooling(nn.Module):
    """SigLIP's attention pooling, whose result lies in the space of its texts."""

    def __init__(self, vision: Any) -> None:
        super().__init__()
        self.head = vision.head

    def forward(self, patches: Tensor, coverage: Tensor) -> Tensor:
        """Embeddings [B, R, E] of R regions, which cover each patch from 0 to 1 [B, R, P].

        The query is fixed and the values are linear, so no patch needs a projection of its own.
        """
        attention, width = self.head.attention, patches.shape[-1]
        heads, regions = attention.num_heads, coverage.shape[1]
        weights = attention.in_proj_weight.view(3, heads, -1, width)  # [3, H, e, E]
        biases = attention.in_proj_bias.view(3, heads, -1)
        query = (weights[0] * self.head.probe[0]).sum(-1) + biases[0]  # [H, e]
        keys = (query[..., None] * weights[1]).sum(1) / query.shape[1] ** 0.5  # [H, E]

        logits = functional.linear(patches, keys).mT[:, :, None]  # [B, H, 1, P]
        attended = (logits + coverage.clamp(min=1e-9).log()[:, None]).softmax(-1)  # [B, H, R, P]
        means = (attended.flatten(1, 2) @ patches).unflatten(1, (heads, regions))  # [B, H, R, E]
        values = means @ weights[2].mT + biases[2][:, None]
        pooled = attention.out_proj(values.transpose(1, 2).flatten(2))
        embeddings: Tensor = pooled + self.head.mlp(self.head.layernorm(pooled))
        return embeddings
