"""The encoder that the user names, with the weights that they give."""

import importlib.util
import logging
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gla.core.files import read_json, read_text
from gla.errors import CheckpointError, OptionError, one_line
from gla.importing.live_modules import cpu_copy, for_export, unwrapped
from gla.importing.misfits import Misfits, Named, Weights
from gla.importing.own_encoder import SETTINGS, OwnEncoder
from gla.model.checkpoint import Checkpoint
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.registry import ENCODERS, encoder_config, load_encoder
from gla.model.state_files import Tensors, as_float, read_state_dict, without_compile_marks

log = logging.getLogger("gla")
PARTS = ("scene", "detector")
TABLES = "words_fp32"  # where an encoder that has fitted tables keeps them


def import_encoder(
    encoder: object, weights: Weights, settings: dict[str, Any], checkpoint: Checkpoint | None
) -> Encoder:
    """`encoder` is a module, a built-in encoder's name, "module:name", "file.py:name" or None.

    `weights` are those beside the decoder's. The encoder of a `checkpoint` is amended or replaced.
    """
    if file := settings.pop("encoder_weights", None):
        if weights:
            raise OptionError(
                f"the model holds encoder weights, and so does {file}; drop --encoder-weights, or "
                "map the model's to null"
            )
        weights = {name: Named(name, t) for name, t in read_state_dict(Path(file)).items()}
    if isinstance(settings.get("labels"), str | os.PathLike):
        settings["labels"] = _read_labels(Path(settings["labels"]))
    if isinstance(encoder, nn.Module):
        return _own(cpu_copy(unwrapped(encoder)), weights, settings)
    if isinstance(encoder, str) and ":" in encoder:
        return _own(_made_by(encoder, has_weights=bool(weights)), weights, settings)
    if checkpoint and encoder in (None, checkpoint.encoder_config.name):
        saved = asdict(checkpoint.encoder_config)
        return _built_in(saved, settings, weights, dict(checkpoint.encoder_tables))
    if encoder is None:
        encoder = EncoderConfig.name
        log.info("no encoder is named, so it is %s; --encoder chooses another", encoder)
    if encoder not in list(ENCODERS):
        raise OptionError(
            f"unknown encoder {encoder!r:.80}; give {', '.join(ENCODERS)}, or your own as "
            "FILE.py:NAME or MODULE:NAME"
        )
    return _built_in({"name": encoder}, settings, weights, {})


def _own(module: nn.Module, weights: Weights, settings: dict[str, Any]) -> Encoder:
    is_built_in = type(module).__module__.startswith("gla.")
    if foreign := sorted(settings.keys() - (() if is_built_in else SETTINGS)):
        raise OptionError(
            f"there is no option --{foreign[0].replace('_', '-')} for an encoder that is given as "
            "a module, which gets uint8 RGB pixels and does its own preprocessing"
        )
    if weights:
        _load(module, weights, f"the encoder {type(module).__name__}")
    if is_built_in and isinstance(module, Encoder):
        module.pins = {}  # it may have been trained since it was loaded
        return module
    return OwnEncoder(module, **settings)


def _built_in(
    saved: dict[str, Any], settings: dict[str, Any], weights: Weights, tables: Tensors
) -> Encoder:
    kind, weights = ENCODERS[saved["name"]], _without_prefix(weights, unless_in=PARTS)
    parts = {part: found for part in PARTS if (found := _pop_under(part, weights))}
    for name, table in _pop_under(TABLES, weights).items() if kind.has_tables else ():
        tables[name] = as_float(*table) if table.tensor.is_floating_point() else table.tensor.cpu()
    if not parts:
        _check_constants(saved["name"], {}, weights)  # any is left over, so before a download
    if kind.reads_files:  # it takes its shapes from weight files
        if twice := [part for part in parts if part in settings]:
            raise OptionError(f"the weights given already hold the {twice[0]}; drop --{twice[0]}")
        with tempfile.TemporaryDirectory() as folder:
            files: dict[str, Any] = {part: Path(folder) / f"encoder.{part}" for part in parts}
            for part, found in parts.items():
                torch.save({name: named.tensor for name, named in found.items()}, files[part])
            try:
                encoder = load_encoder(encoder_config(**saved | settings | files))
            except CheckpointError as error:
                raise CheckpointError(str(error).replace(folder + os.sep, "")) from error
    else:
        encoder = load_encoder(encoder_config(**saved | settings), tables)
        for part, found in parts.items():
            # If the encoder has no such part, all of these weights are left over.
            _load(getattr(encoder, part, nn.Module()), found, f"the encoder's {part}")
        # A pin says that the weights are the published ones.
        replaced = {getattr(encoder.config, part).partition("@")[0] for part in parts}
        encoder.pins = {name: pin for name, pin in encoder.pins.items() if name not in replaced}
    _check_constants(saved["name"], encoder.state_dict(), weights)
    return encoder


def _check_constants(encoder: str, built: Tensors, saved: Weights) -> None:
    """Outside its two networks, a built-in encoder holds only what its settings give."""
    misfits = Misfits()
    for name, found in saved.items():
        ours, theirs = built.get(name, built.get(f"normalise.{name}")), found.tensor
        if ours is None:
            misfits.left_over(found)
        elif ours.shape != theirs.shape or not theirs.to(ours).allclose(ours, 1e-2, 1e-6):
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
    names = [name for name in needed | weights if not name.endswith("num_batches_tracked")]
    for name in names:
        if name in needed:
            misfits.compare(name, weights.get(name), needed[name].shape)
        else:
            misfits.left_over(weights[name])
    misfits.raise_if_any(f"the weights do not fit {what}")
    for name in names:
        ours, theirs = needed[name], weights[name]  # a state dict shares the module's memory
        ours.copy_(as_float(*theirs) if ours.is_floating_point() else theirs.tensor)


def _without_prefix(weights: Weights, unless_in: tuple[str, ...]) -> Weights:
    """Weights that were saved from a wrapper of the encoder, under the encoder's own names."""
    for prefix in ("encoder", "module"):
        if prefix not in unless_in and all(name.startswith(f"{prefix}.") for name in weights):
            weights = _pop_under(prefix, weights)
    return weights


def _pop_under(prefix: str, weights: Weights) -> Weights:
    names = [name for name in weights if name.startswith(f"{prefix}.")]
    return {name.removeprefix(f"{prefix}."): weights.pop(name) for name in names}


def _read_labels(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text(path, CheckpointError).rstrip().split("\n")]
    names = read_json(path, CheckpointError) if path.suffix == ".json" else lines
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise CheckpointError(f"{path}: give one name a line with no blank line, or a JSON list")
    return names


def _made_by(reference: str, *, has_weights: bool) -> nn.Module:
    """Runs the user's code: `reference` names a module, or a class or function that gives one."""
    place, _, name = reference.rpartition(":")
    # As when the user runs a script of theirs, its neighbours can be imported.
    sys.path.insert(0, folder := os.path.abspath(Path(place).parent))
    try:
        maker = getattr(_imported(place), name)
        is_made = isinstance(maker, nn.Module)
        made = [maker] if is_made else [maker() for _ in range(1 if has_weights else 2)]
    except Exception as cause:  # the user's code may raise anything
        raise CheckpointError(
            f"--encoder {reference}: {type(cause).__name__}: {one_line(cause)}; name a class or "
            "function that takes no arguments and gives the encoder"
        ) from cause
    finally:
        sys.path.remove(folder)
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
    spec: Any = importlib.util.spec_from_file_location(f"gla_user_{Path(place).stem}", place)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
