"""The encoder that the user names, with the weights that they give."""

import contextlib
import importlib
import importlib.util
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gla.core.files import read_json, read_text
from gla.errors import CheckpointError, OptionError, one_line
from gla.importing import own_encoder
from gla.importing.decoder_tensors import check_values
from gla.importing.live_modules import cpu_copy, for_export, unwrapped
from gla.importing.misfits import Misfits, Named
from gla.importing.own_encoder import OwnEncoder
from gla.model.checkpoint import Checkpoint
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.registry import ENCODER_NAMES, ENCODERS, encoder_config, load_encoder
from gla.model.state_files import Tensors, read_state_dict, without_compile_marks

log = logging.getLogger("gla")
Weights = dict[str, Named]
PARTS = ("scene", "detector")
TABLES = "words_fp32."  # where an encoder that has fitted tables keeps them


@dataclass(frozen=True)
class EncoderChoice:
    """`encoder` is a module, a built-in encoder's name, "module:name" or "file.py:name"."""

    encoder: nn.Module | str | None = None
    weights: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = {setting.name for kind in ENCODERS.values() for setting in fields(kind.config)}
        if unknown := sorted(self.settings.keys() - (known - {"name"})):
            raise OptionError(f"there is no option {unknown[0]}")

    def build(self, beside_decoder: Weights, checkpoint: Checkpoint | None = None) -> Encoder:
        """The choices amend the encoder of a `checkpoint`, or replace it."""
        weights, settings = self._weights(beside_decoder), dict(self.settings)
        if isinstance(settings.get("labels"), str | os.PathLike):
            settings["labels"] = _read_labels(Path(settings["labels"]))
        if isinstance(self.encoder, nn.Module):
            return _own(cpu_copy(unwrapped(self.encoder)), weights, settings)
        if self.encoder is not None and not isinstance(self.encoder, str):
            raise OptionError(f"encoder must be an nn.Module or a name, not {self.encoder!r}")
        if self.encoder and ":" in self.encoder:
            return _own(_made_by(self.encoder, has_weights=bool(weights)), weights, settings)
        name = self.encoder or (
            checkpoint.encoder_config.name if checkpoint else EncoderConfig.name
        )
        if name not in ENCODER_NAMES:
            raise OptionError(
                f"unknown encoder {name!r}; give {', '.join(ENCODER_NAMES)}, or your own as "
                "FILE.py:NAME or MODULE:NAME"
            )
        if not (self.encoder or checkpoint):
            log.info("no encoder is named, so it is %s; --encoder chooses another", name)
        if checkpoint and checkpoint.encoder_config.name == name:
            saved = asdict(checkpoint.encoder_config)
            return _built_in(saved, settings, weights, dict(checkpoint.encoder_tables))
        return _built_in({"name": name}, settings, weights, {})

    def _weights(self, beside_decoder: Weights) -> Weights:
        weights = beside_decoder
        if self.weights and weights:
            first = next(iter(weights.values())).name
            raise OptionError(
                f"the model holds encoder weights, such as {first}, and so does {self.weights}; "
                "drop --encoder-weights, or map the model's to null"
            )
        if self.weights:
            weights = {name: Named(name, t) for name, t in read_state_dict(self.weights).items()}
        return weights


def _own(module: nn.Module, weights: Weights, settings: dict[str, Any]) -> Encoder:
    if foreign := sorted(settings.keys() - set(own_encoder.SETTINGS)):
        raise OptionError(
            f"--{foreign[0].replace('_', '-')} is for the built-in encoders; one of your own gets "
            "uint8 RGB pixels, and does its own preprocessing"
        )
    if weights:
        _load(module, weights, f"the encoder {type(module).__name__}")
    if isinstance(module, Encoder) and type(module).__module__.startswith("gla."):
        if settings:
            raise OptionError(f"{', '.join(settings)}: a loaded encoder's config cannot be changed")
        module.pins = {}  # it may have been trained since it was loaded
        return module
    return OwnEncoder(module, **settings)


def _built_in(
    saved: dict[str, Any], settings: dict[str, Any], weights: Weights, tables: Tensors
) -> Encoder:
    kind, weights = ENCODERS[saved["name"]], _without_prefix(weights, unless_in=PARTS)
    parts = {part: found for part in PARTS if (found := _under(f"{part}.", weights))}
    others = {name: w for name, w in weights.items() if name.partition(".")[0] not in PARTS}
    for name, table in (_under(TABLES, weights) if kind.has_tables else {}).items():
        del others[TABLES + name]
        if table.tensor.is_floating_point():
            check_values(table, "the encoder")
        dtype = torch.float32 if table.tensor.is_floating_point() else None
        tables[name] = table.tensor.to("cpu", dtype, copy=True)
    if others and not parts:
        _check_constants(saved["name"], {}, others)  # it fails, and before any download
    if not kind.reads_files:
        encoder = load_encoder(encoder_config(**saved | settings), tables)
        for part, found in parts.items():
            # If the encoder has no such part, all of these weights are left over.
            _load(getattr(encoder, part, nn.Module()), found, f"the encoder's {part}")
        # A pin says that the weights are the published ones.
        replaced = {getattr(encoder.config, part).partition("@")[0] for part in parts}
        encoder.pins = {name: pin for name, pin in encoder.pins.items() if name not in replaced}
    else:
        if twice := [part for part in parts if part in settings]:
            raise OptionError(f"the weights given already hold the {twice[0]}; drop --{twice[0]}")
        # This encoder takes its shapes from weight files.
        with tempfile.TemporaryDirectory() as folder:
            files: dict[str, Any] = {part: Path(folder) / f"encoder.{part}" for part in parts}
            for part, found in parts.items():
                torch.save({name: named.tensor for name, named in found.items()}, files[part])
            try:
                encoder = load_encoder(encoder_config(**saved | settings | files))
            except CheckpointError as error:
                raise CheckpointError(str(error).replace(folder + os.sep, "")) from error
    _check_constants(saved["name"], encoder.state_dict(), others)
    return encoder


def _check_constants(encoder: str, built: Tensors, saved: Weights) -> None:
    """Outside its two networks, a built-in encoder holds only what its settings give."""
    misfits = Misfits()
    for name, found in saved.items():
        ours = built.get(name, built.get(f"normalise.{name}"))
        if ours is None:
            misfits.left_over(found)
        elif ours.shape != found.tensor.shape or not torch.allclose(
            found.tensor.to(ours), ours, rtol=1e-2, atol=1e-6
        ):
            misfits.add("differs", found.name, "was saved with other preprocessing or sizes")
    misfits.note(
        "Its tensors are encoder.scene.* and encoder.detector.*; --name-map gives those names, and "
        "--encoder FILE.py:NAME names an encoder of your own."
    )
    misfits.raise_if_any(f"the weights do not fit the {encoder} encoder")


def _load(module: nn.Module, weights: Weights, what: str) -> None:
    saved, misfits = module.state_dict(), Misfits()
    needed = {without_compile_marks(name): t for name, t in saved.items() if torch.is_tensor(t)}
    weights = _without_prefix(weights, unless_in=tuple(name.partition(".")[0] for name in needed))
    for name, found in weights.items():
        if name in needed:
            misfits.compare(name, found, needed[name].shape)
        elif not name.endswith("num_batches_tracked"):
            misfits.left_over(found)
    for name, tensor in needed.items():
        if name not in weights and not name.endswith("num_batches_tracked"):
            misfits.missing(name, tensor.shape)
    misfits.raise_if_any(f"the weights do not fit {what}")
    for name, tensor in needed.items():
        if tensor.is_floating_point():
            check_values(weights[name], what)
        if name in weights:
            tensor.copy_(weights[name].tensor)  # a state dict shares the module's memory


def _without_prefix(weights: Weights, unless_in: tuple[str, ...]) -> Weights:
    """Weights that were saved from a wrapper of the encoder, under the encoder's own names."""
    for prefix in ("encoder", "module"):
        inner = _under(f"{prefix}.", weights)
        if prefix not in unless_in and len(inner) == len(weights):
            weights = inner
    return weights


def _under(prefix: str, weights: Weights) -> Weights:
    return {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}


def _read_labels(path: Path) -> Any:
    if path.suffix != ".json":
        lines = [line.strip() for line in read_text(path, CheckpointError).rstrip().split("\n")]
        if "" in lines:
            raise CheckpointError(
                f"{path}: line {lines.index('') + 1} is blank; delete it, or name that class"
            )
        return lines
    names = read_json(path, CheckpointError)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise CheckpointError(f"{path}: labels are a list of names, or one name a line")
    return names


def _made_by(reference: str, *, has_weights: bool) -> nn.Module:
    """Runs the user's code: `reference` names a module, or a class or function that gives one."""
    place, _, name = reference.rpartition(":")
    with _importing_beside(Path(place).parent if place.endswith(".py") else Path()):
        try:
            maker = getattr(_imported(place), name)
            is_made = isinstance(maker, nn.Module)
            made = [maker] if is_made else [maker() for _ in range(1 if has_weights else 2)]
        except Exception as cause:  # the user's code may raise anything
            raise CheckpointError(
                f"--encoder {reference}: {type(cause).__name__}: {one_line(cause)}; name a class "
                "or function that takes no arguments and gives the encoder"
            ) from cause
    if not isinstance(made[0], nn.Module):
        raise CheckpointError(f"--encoder {reference} gives {made[0]!r:.40}, not an nn.Module")
    # A random encoder would pass the parity gate.
    for (key, first), second in zip(made[0].named_parameters(), made[-1].parameters(), strict=True):
        if first is not second and not first.equal(second):
            raise CheckpointError(
                f"--encoder {reference} gives random weights, such as {key}, and the model has "
                "none under 'encoder.'; give --encoder-weights"
            )
    return for_export(unwrapped(made[0]))


def _imported(place: str) -> Any:
    if not place.endswith(".py"):
        return importlib.import_module(place)
    # Under a name of its own, since another "model" or "encoder" may be loaded.
    spec = importlib.util.spec_from_file_location(f"gla_user_{Path(place).stem}", place)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def _importing_beside(folder: Path) -> Iterator[None]:
    """As when the user runs a script of theirs, its neighbours can be imported."""
    sys.path.insert(0, entry := str(folder.absolute()))
    try:
        yield
    finally:
        sys.path.remove(entry)
