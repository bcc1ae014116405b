"""A checkpoint folder, a state dict or a live module, as an encoder, a decoder and a vocabulary."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeAlias

from torch import nn

from gla.core.shipped import checkpoint_folder
from gla.errors import CheckpointError, OptionError
from gla.importing import live_modules
from gla.importing.decoder_tensors import DecoderTraits, import_decoder
from gla.importing.encoders import import_encoder
from gla.importing.vocabularies import SpecialTokens, read_vocabulary
from gla.model.checkpoint import Checkpoint, LoadedModel, load_checkpoint
from gla.model.state_files import Tensors, read_state_dict, tensors_in
from gla.model.untrained import untrained_checkpoint

Model: TypeAlias = nn.Module | Mapping[str, Any] | Checkpoint | str | os.PathLike[str]
UNTRAINED = "untrained:"


def load_model(model: Model, **options: Any) -> LoadedModel:
    """Each keyword is gla-export's option of that name, and None leaves it unset."""
    settings = {name: value for name, value in options.items() if value is not None}

    def popped(record: Any) -> dict[str, Any]:
        return {f.name: settings.pop(f.name) for f in fields(record) if f.name in settings}

    # What stays in `settings` is for the encoder.
    traits, specials = popped(DecoderTraits), SpecialTokens(**popped(SpecialTokens))
    vocabulary, name_map = settings.pop("vocabulary", None), settings.pop("name_map", None)
    entry, encoder = settings.pop("entry", None), settings.pop("encoder", None)

    source = "the model"
    if isinstance(model, str | os.PathLike):
        source, model = str(model), _opened(model, entry)
    elif isinstance(model, Checkpoint):
        model = replace(model, decoder=live_modules.cpu_copy(model.decoder))
    elif isinstance(model, nn.Module):
        module = live_modules.unwrapped(model)
        if encoder is None:
            encoder = live_modules.member(module, "encoder")
        if vocabulary is None:
            vocabulary = live_modules.member(module, "vocabulary", "vocab")
        traits = live_modules.traits_of(module) | traits
        source, model = type(module).__name__, live_modules.tensors_outside(module, encoder)
    else:
        model = tensors_in(model, source, entry)

    if isinstance(model, Checkpoint):
        if any((vocabulary, name_map, entry, traits, specials != SpecialTokens())):
            raise OptionError(
                "a gla checkpoint states its own tensors, vocabulary and variant; the options for "
                "those go with a state dict"
            )
        return LoadedModel.of(model, import_encoder(encoder, {}, settings, model))
    decoder, of_encoder = import_decoder(model, name_map, DecoderTraits(**traits), source)
    if vocabulary is None:
        raise OptionError(f"the weights in {source} have no words; give --vocabulary")
    words = read_vocabulary(vocabulary, decoder.config.words, specials)
    return LoadedModel(import_encoder(encoder, of_encoder, settings, None), decoder, words)


def _opened(name: str | os.PathLike[str], entry: str | None) -> Checkpoint | Tensors:
    if isinstance(name, str) and name.startswith(UNTRAINED):
        return untrained_checkpoint(name.removeprefix(UNTRAINED))
    path = checkpoint_folder(name) if isinstance(name, str) else Path(name)
    if not path.exists():
        raise CheckpointError(f"{path} is not a checkpoint: there is no such file or folder")
    return load_checkpoint(path) if path.is_dir() else read_state_dict(path, entry)
