"""The settings that only some encoders have, and the function that makes any encoder's config.

They extend `EncoderConfig` and are not part of it, because a config's fields are written to
checkpoints and key the feature cache: the default encoder's must stay as they are.
"""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from gla.errors import CheckpointError
from gla.model.encoders.base import EncoderConfig

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CHANNEL_ORDERS = ("rgb", "bgr")
DETECTOR_KINDS = ("auto", "vgg16", "vgg16-pool5", "resnet50-fpn")
# In place of a weight file: torchvision's published weights, or seeded ones.
DOWNLOADED, SEEDED = "torchvision", "untrained"
COARSEST_STRIDE = 32  # torchvision pads any other size
MOST_PROPOSALS, MOST_CANDIDATES, MOST_OBJECTS = 300, 1000, 100


@dataclass(frozen=True)
class PreprocessingConfig(EncoderConfig):
    """The networks see (pixel / 255 * pixel_range - mean) / std, all in `channel_order`."""

    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    channel_order: str = "rgb"
    pixel_range: float = 1.0  # 255 for weights from Caffe

    def __post_init__(self) -> None:
        _check_choice(self, "channel_order", CHANNEL_ORDERS)
        _check_choice(self, "pixel_range", (1, 255))
        for name in ("mean", "std"):
            values = getattr(self, name)
            if len(values) != 3 or not all(map(math.isfinite, values)):
                raise ValueError(f"{name} must be three numbers, not {values}")
            if max(values) > self.pixel_range:
                raise ValueError(
                    f"{name} {values} is past the pixel range of {self.pixel_range:g}; "
                    "for values in grey levels, make the pixel range 255"
                )
        if min(self.std) <= 0:
            raise ValueError(f"std must be above 0, not {self.std}")


@dataclass(frozen=True)
class FasterRcnnConfig(PreprocessingConfig):
    """Widths and the number of classes come from the weights."""

    name: str = "vgg16-frcnn"
    detector: str = DOWNLOADED  # a state dict's file, DOWNLOADED or SEEDED
    scene: str = DOWNLOADED
    image_size: int = 448  # twice scene_size, at which plain bilinear resizing reads every pixel
    score_threshold: float = 0.05
    detector_kind: str = "auto"  # a file's own kind; resnet50-fpn if DOWNLOADED; vgg16 if SEEDED
    proposals: int = 100  # torchvision's rpn_post_nms_top_n_test
    candidates: int = 300  # its rpn_pre_nms_top_n_test, for each feature map
    anchor_sizes: tuple[float, ...] = ()  # in pixels; none means the usual ones of the kind
    anchor_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    labels: tuple[str, ...] = ()  # the background first; none means COCO's, or numbers
    norm_epsilon: float | None = None  # of ResNet-50's batch norms; None goes by the weights

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice(self, "detector_kind", DETECTOR_KINDS)
        _check_count(self, "image_size", 2 * COARSEST_STRIDE, 2048)
        _check_choice(self, "scene_size", (224,))  # the one size that fits VGG16's fc6
        _check_count(self, "proposals", 1, MOST_PROPOSALS)
        _check_count(self, "candidates", 1, MOST_CANDIDATES)
        _check_count(self, "objects", 1, MOST_OBJECTS)
        if self.image_size % COARSEST_STRIDE:
            raise ValueError(
                f"image_size must be a multiple of {COARSEST_STRIDE}, not {self.image_size}"
            )
        if not 0 <= self.score_threshold <= 1:
            raise ValueError(f"score_threshold must be from 0 to 1, not {self.score_threshold}")
        if not 0 <= (self.norm_epsilon or 0) < 1:
            raise ValueError(f"norm_epsilon must be from 0 to 1, not {self.norm_epsilon}")
        if not self.anchor_ratios:
            raise ValueError("anchor_ratios is empty")
        if not all(0 < value < math.inf for value in (*self.anchor_sizes, *self.anchor_ratios)):
            raise ValueError("anchor_sizes and anchor_ratios must be above 0")
        if self.detector == DOWNLOADED and self.detector_kind.startswith("vgg16"):
            raise ValueError(
                "torchvision publishes no VGG16 Faster R-CNN; name your detector's weight file, "
                "or take the resnet50-fpn kind"
            )


_CONFIGS = {EncoderConfig.name: PreprocessingConfig, FasterRcnnConfig.name: FasterRcnnConfig}
ENCODER_NAMES = tuple(_CONFIGS)


def encoder_config(name: str = EncoderConfig.name, **settings: Any) -> EncoderConfig:
    """The encoder's default config, changed by those of `settings` that are not None."""
    if name not in _CONFIGS:
        raise CheckpointError(f"unknown encoder {name!r}; there are {', '.join(_CONFIGS)}")
    settings = {key: value for key, value in settings.items() if value is not None}
    if unknown := sorted(settings.keys() - _field_names(_CONFIGS[name])):
        raise CheckpointError(f"the {name} encoder has no setting {', '.join(unknown)}")
    for key in settings.keys() & {"detector", "scene"}:
        source = str(settings[key])
        is_file = name == FasterRcnnConfig.name and source not in (DOWNLOADED, SEEDED)
        # A checkpoint names its encoder's weights, and may be exported from another folder.
        settings[key] = str(Path(source).absolute()) if is_file or Path(source).is_dir() else source
    try:
        return config_from_json({"name": name, **settings})
    except (TypeError, ValueError) as cause:
        raise CheckpointError(f"the {name} encoder: {cause}") from cause


def config_from_json(saved: dict[str, Any]) -> EncoderConfig:
    """Raises TypeError or ValueError."""
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in dict(saved).items()
    }
    if values.get("name") == FasterRcnnConfig.name:
        return FasterRcnnConfig(**values)
    plain = EncoderConfig(**{key: values[key] for key in values.keys() & _field_names()})
    full = PreprocessingConfig(**values)
    return plain if full == with_preprocessing(plain) else full


def with_preprocessing(config: EncoderConfig) -> PreprocessingConfig:
    """A config that states no preprocessing means ImageNet's."""
    if isinstance(config, PreprocessingConfig):
        return config
    return PreprocessingConfig(**{name: getattr(config, name) for name in _field_names()})


def _field_names(kind: type[EncoderConfig] = EncoderConfig) -> set[str]:
    return {field.name for field in fields(kind)}


def _check_choice(config: EncoderConfig, name: str, choices: tuple[object, ...]) -> None:
    if (value := getattr(config, name)) not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def _check_count(config: EncoderConfig, name: str, least: int, most: int) -> None:
    value = getattr(config, name)
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
