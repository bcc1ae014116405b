"""The built-in encoders by name. Only building one imports torch."""

import pkgutil
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gla.errors import CheckpointError
from gla.model.encoders.configs import (
    DOWNLOADED,
    SEEDED,
    DetrSiglipConfig,
    EncoderConfig,
    FasterRcnnConfig,
    PreprocessingConfig,
    SiglipRegionsConfig,
    with_preprocessing,
)
from gla.model.encoders.frcnn.fitted import stated_settings
from gla.model.encoders.pretrained import is_hub_name, weight_file

if TYPE_CHECKING:
    from torch import Tensor

    from gla.model.encoders.base import Encoder


class EncoderKind(NamedTuple):
    """Code is named as MODULE:NAME, and imported when it is needed."""

    config: type[PreprocessingConfig]  # its fields give the encoder's flags
    builder: str  # the Encoder class
    recipe: str = "gla.training.recipe:Recipe"  # the class that trains a decoder on it
    detector_fitter: str = ""  # the function behind gla-train --fit-detector
    reads_files: bool = False  # its weights are state dicts, and not models of transformers
    has_tables: bool = False  # its class also takes what `Encoder.tables` gives


ENCODERS = {
    kind.config.name: kind
    for kind in (
        EncoderKind(
            config=PreprocessingConfig,
            builder="gla.model.encoders.detr_dinov2:DetrDinov2",
            recipe="gla.training.recipe:LayoutRecipe",
        ),
        EncoderKind(
            config=DetrSiglipConfig,
            builder="gla.model.encoders.detr_siglip:DetrSiglip",
            recipe="gla.training.siglip.detr_recipe:DetrSiglipRecipe",
            has_tables=True,
        ),
        EncoderKind(
            config=SiglipRegionsConfig,
            builder="gla.model.encoders.regions.encoder:SiglipRegions",
            recipe="gla.training.regions.recipe:RegionsRecipe",
            detector_fitter="gla.training.regions.fit_head:fit_head",
            has_tables=True,
        ),
        EncoderKind(
            config=FasterRcnnConfig,
            builder="gla.model.encoders.frcnn.encoder:Vgg16Frcnn",
            detector_fitter="gla.training.detector.job:fit_faster_rcnn",
            reads_files=True,
        ),
    )
}
ENCODER_NAMES = tuple(ENCODERS)
# Those that are also options of gla-train and gla-export.
ENCODER_SETTINGS = {
    setting.name: setting
    for kind in ENCODERS.values()
    for setting in fields(kind.config)
    if setting.metadata
}
WEIGHT_SETTINGS = ("detector", "scene", "word_model")


def encoder_config(name: str = EncoderConfig.name, **settings: Any) -> EncoderConfig:
    """The encoder's default config, changed by those of `settings` that are not None.

    A detector that gla fitted brings defaults of its own, so one on the hub is downloaded here.
    """
    kind = encoder_kind(name)
    settings = {key: value for key, value in settings.items() if value is not None}
    if unknown := sorted(settings.keys() - {field.name for field in fields(kind.config)}):
        raise CheckpointError(f"the {name} encoder has no setting {', '.join(unknown)}")
    for key in settings.keys() & WEIGHT_SETTINGS:
        source = str(settings[key])
        is_name = isinstance(settings[key], str) and is_hub_name(source)
        is_file = kind.reads_files and not is_name and source not in (DOWNLOADED, SEEDED)
        # A checkpoint names its encoder's weights, and may be exported from another folder.
        settings[key] = str(Path(source).absolute()) if is_file or Path(source).is_dir() else source
    has_detector = settings.get("detector", DOWNLOADED) not in (DOWNLOADED, SEEDED)
    if kind.reads_files and has_detector and settings.get("objects") != 0:
        settings = stated_settings(weight_file(settings["detector"])) | settings
    try:
        return config_from_json({"name": name, **settings})
    except (TypeError, ValueError) as cause:
        raise CheckpointError(f"the {name} encoder: {cause}") from cause


def config_from_json(saved: dict[str, Any]) -> EncoderConfig:
    """Raises TypeError or ValueError. Preprocessing is kept only if it is not ImageNet's."""
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in dict(saved).items()
    }
    full = ENCODERS.get(values.get("name", ""), ENCODERS[EncoderConfig.name]).config(**values)
    plain = EncoderConfig(*(getattr(full, field.name) for field in fields(EncoderConfig)))
    return plain if full == with_preprocessing(plain) else full


def load_encoder(config: EncoderConfig, tables: "Mapping[str, Tensor] | None" = None) -> "Encoder":
    kind = encoder_kind(config.name)
    build = pkgutil.resolve_name(kind.builder)
    if kind.has_tables and not tables:
        raise CheckpointError(
            f"the {config.name} encoder has tables that are fitted with its decoder, so it comes "
            "only from a checkpoint that gla-train wrote"
        )
    encoder: Encoder = build(config, tables) if kind.has_tables else build(config)
    return encoder


def encoder_kind(name: str) -> EncoderKind:
    if name not in ENCODERS:
        raise CheckpointError(f"unknown encoder {name!r}; there are {', '.join(ENCODERS)}")
    return ENCODERS[name]
