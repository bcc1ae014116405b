"""A trained model on disk: config, vocabulary and decoder weights. The encoder is only named."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from gla.core.files import read_json, staged_folder, write_json
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError, one_line
from gla.model.decoder import AttentionDecoder, DecoderConfig
from gla.model.encoder_configs import config_from_json
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.detr_dinov2 import DetrDinov2
from gla.model.encoders.frcnn.encoder import Vgg16Frcnn
from gla.version import PREPROCESSING

FORMAT_VERSION = 1
CONFIG, VOCABULARY, WEIGHTS = "config.json", "vocabulary.json", "decoder.safetensors"
FILES = (CONFIG, VOCABULARY, WEIGHTS)
ENCODERS: dict[str, Callable[[EncoderConfig], Encoder]] = {
    "detr-dinov2": DetrDinov2,
    "vgg16-frcnn": Vgg16Frcnn,
}


@dataclass(frozen=True)
class Checkpoint:
    encoder_config: EncoderConfig
    decoder: AttentionDecoder
    vocabulary: Vocabulary
    untrained: bool = False  # its weights are seeded, and its captions mean nothing


def load_encoder(config: EncoderConfig) -> Encoder:
    if config.name not in ENCODERS:
        raise CheckpointError(f"unknown encoder {config.name!r}; there are {', '.join(ENCODERS)}")
    return ENCODERS[config.name](config)


def save_checkpoint(
    checkpoint: Checkpoint, folder: Path, dtype: torch.dtype = torch.float32
) -> None:
    config = {
        "format_version": FORMAT_VERSION,
        "preprocessing": PREPROCESSING,
        "encoder": asdict(checkpoint.encoder_config),
        "decoder": asdict(checkpoint.decoder.config),
        **({"untrained": True} if checkpoint.untrained else {}),
    }
    weights = {name: w.to("cpu", dtype) for name, w in checkpoint.decoder.state_dict().items()}
    with staged_folder(folder) as staging:
        write_json(staging / CONFIG, config)
        checkpoint.vocabulary.write(staging / VOCABULARY)
        (staging / WEIGHTS).write_bytes(save(weights))


def load_checkpoint(folder: Path) -> Checkpoint:
    if not (folder / CONFIG).is_file():
        raise CheckpointError(f"{folder} is not a checkpoint: that is a folder with a {CONFIG}")
    config = read_json(folder / CONFIG, CheckpointError)
    try:
        if config["format_version"] > FORMAT_VERSION:
            raise CheckpointError(
                f"{folder / CONFIG}: format {config['format_version']} is newer than this gla "
                f"reads ({FORMAT_VERSION}); upgrade gla"
            )
        if config["preprocessing"] != PREPROCESSING:
            raise ValueError(f"preprocessing must be {PREPROCESSING}")
        encoder_config = config_from_json(config["encoder"])
        decoder = AttentionDecoder(DecoderConfig(**config["decoder"]))
    except (KeyError, TypeError, ValueError, RuntimeError) as cause:
        raise CheckpointError(f"{folder / CONFIG}: not a gla config: {cause!r}") from cause

    vocabulary = Vocabulary.read(folder / VOCABULARY, CheckpointError)
    if len(vocabulary) != decoder.config.words:
        raise CheckpointError(
            f"{folder / VOCABULARY}: {len(vocabulary)} words, but the decoder has "
            f"{decoder.config.words}"
        )
    _load_weights(decoder, folder / WEIGHTS)
    return Checkpoint(encoder_config, decoder.eval(), vocabulary, bool(config.get("untrained")))


def _load_weights(decoder: AttentionDecoder, path: Path) -> None:
    try:
        saved = load_file(path)
        # Data-parallel training wraps the model in a member named "module".
        decoder.load_state_dict({name.removeprefix("module."): w for name, w in saved.items()})
    except (OSError, SafetensorError, RuntimeError) as cause:
        raise CheckpointError(f"{path}: {one_line(cause)}") from cause
    for name, weight in decoder.state_dict().items():
        if not weight.isfinite().all():
            raise CheckpointError(f"{path}: {name} holds NaN or infinity; training diverged")
