"""A trained model on disk. The encoder's pretrained networks are only named."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from gla.core import stored_weights
from gla.core.files import read_json, sha256_of_file, write_json
from gla.core.outputs import staged_folder
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError, OptionError, one_line
from gla.model.decoder import AttentionDecoder, DecoderConfig
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.registry import config_from_json, load_encoder
from gla.version import PREPROCESSING

FORMAT_VERSION = 2
CONFIG, VOCABULARY, WEIGHTS = "config.json", "vocabulary.json", "decoder.safetensors"
TABLES = "encoder.safetensors"
FILES = (CONFIG, VOCABULARY, WEIGHTS, TABLES)


@dataclass(frozen=True)
class Checkpoint:
    encoder_config: EncoderConfig
    decoder: AttentionDecoder
    vocabulary: Vocabulary
    untrained: bool = False  # its weights are seeded, and its captions mean nothing
    search_defaults: Mapping[str, Any] = field(default_factory=dict)  # fields of SearchOptions
    encoder_tables: Mapping[str, Tensor] = field(default_factory=dict)

    def load_encoder(self) -> Encoder:
        return load_encoder(self.encoder_config, self.encoder_tables)


@dataclass(frozen=True)
class LoadedModel:
    """All that a bundle is made from, in fp32 on the CPU."""

    encoder: Encoder
    decoder: AttentionDecoder
    vocabulary: Vocabulary
    untrained: bool = False
    search_defaults: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given, taken = self.encoder.feature_width, self.decoder.config.feature_width
        if given != taken:
            raise CheckpointError(
                f"the features of the encoder {self.encoder.config.name} are {given} wide, but the "
                f"decoder takes {taken}; --encoder names the one that it was trained with"
            )
        try:
            self.search_options.tokenised(self.vocabulary)
        except OptionError as cause:
            raise CheckpointError(f"the checkpoint's search_defaults: {cause}") from cause

    @classmethod
    def of(cls, saved: Checkpoint, encoder: Encoder | None = None) -> "LoadedModel":
        encoder = saved.load_encoder() if encoder is None else encoder
        return cls(encoder, saved.decoder, saved.vocabulary, saved.untrained, saved.search_defaults)

    @property
    def search_options(self) -> SearchOptions:
        return SearchOptions.of({}, self.search_defaults)


def save_checkpoint(
    checkpoint: Checkpoint, folder: Path, dtype: torch.dtype = torch.float32, *, force: bool = True
) -> None:
    """Below fp32, a tied output layer is stored as its factor and the encoder's tables in int8."""
    weights, tables = checkpoint.decoder.state_dict(), dict(checkpoint.encoder_tables)
    if dtype != torch.float32:
        if (projection := checkpoint.decoder.output_projection()) is not None:
            del weights[stored_weights.OUTPUT]
            weights[stored_weights.PROJECTION] = projection
        for name, table in checkpoint.encoder_tables.items():
            if table.ndim == 2 and table.is_floating_point():
                parts = stored_weights.as_int8(name, table.cpu().numpy())
                tables |= {part: torch.from_numpy(array) for part, array in parts.items()}
    with staged_folder(folder, contents=FILES, force=force) as staging:
        checkpoint.vocabulary.write(staging / VOCABULARY)
        _write(staging / WEIGHTS, {name: weight.to(dtype) for name, weight in weights.items()})
        if tables:
            _write(staging / TABLES, tables)
        defaults = dict(checkpoint.search_defaults)
        config = {
            "format_version": FORMAT_VERSION,
            "preprocessing": PREPROCESSING,
            "encoder": asdict(checkpoint.encoder_config),
            "decoder": asdict(checkpoint.decoder.config),
            **({"untrained": True} if checkpoint.untrained else {}),
            **({"search_defaults": defaults} if defaults else {}),
            "files": {file.name: sha256_of_file(file) for file in sorted(staging.iterdir())},
        }
        write_json(staging / CONFIG, config)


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
        checksums = dict(config.get("files", {}))
        defaults = dict(config.get("search_defaults", {}))
        SearchOptions.of({}, defaults)
    except (KeyError, TypeError, ValueError, RuntimeError) as cause:
        raise CheckpointError(f"{folder / CONFIG}: not a gla config: {cause!r}") from cause

    vocabulary = Vocabulary.read(folder / VOCABULARY, CheckpointError)
    if len(vocabulary) != decoder.config.words:
        raise CheckpointError(
            f"{folder / VOCABULARY}: {len(vocabulary)} words, but the decoder has "
            f"{decoder.config.words}"
        )
    try:
        decoder.load_state_dict(_read(folder / WEIGHTS))
    except RuntimeError as cause:
        raise CheckpointError(f"{folder / WEIGHTS}: {one_line(cause)}") from cause
    tables = _read(folder / TABLES) if TABLES in checksums or (folder / TABLES).exists() else {}
    for name in checksums.keys() & FILES:
        if sha256_of_file(folder / name) != checksums[name]:
            raise CheckpointError(
                f"{folder / name} is damaged, edited or from another checkpoint: its SHA-256 is "
                f'not the one in {CONFIG}; if you changed it on purpose, remove "files" there'
            )
    untrained = bool(config.get("untrained"))
    return Checkpoint(encoder_config, decoder.eval(), vocabulary, untrained, defaults, tables)


def _write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.write_bytes(save({name: t.cpu().contiguous().clone() for name, t in tensors.items()}))


def _read(path: Path) -> dict[str, Tensor]:
    try:
        stored = {
            # Data-parallel training wraps the model in a member named "module".
            name.removeprefix("module."): (t.float() if t.is_floating_point() else t).numpy()
            for name, t in load_file(path).items()
        }
        tensors = {name: torch.tensor(t) for name, t in stored_weights.expanded(stored).items()}
    except (OSError, SafetensorError, KeyError, ValueError) as cause:
        raise CheckpointError(f"{path}: {one_line(cause)}") from cause
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise CheckpointError(f"{path}: {name} holds NaN or infinity; training diverged")
    return tensors
