"""The public names for describing an encoder. `gla.model.encoders` holds their code."""

from gla.model.encoders.configs import (
    DOWNLOADED,
    IMAGENET_MEAN,
    IMAGENET_STD,
    SEEDED,
    EncoderConfig,
    FasterRcnnConfig,
    PreprocessingConfig,
    with_preprocessing,
)
from gla.model.encoders.registry import ENCODER_NAMES, config_from_json, encoder_config

__all__ = [
    "DOWNLOADED",
    "ENCODER_NAMES",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "SEEDED",
    "EncoderConfig",
    "FasterRcnnConfig",
    "PreprocessingConfig",
    "config_from_json",
    "encoder_config",
    "with_preprocessing",
]
