"""A checkpoint folder, a state dict or a live module, as an encoder, a decoder and a vocabulary."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from torch import nn

from gla.core.search import SearchOptions
from gla.core.shipped import checkpoint_folder
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError, OptionError
from gla.importing import live_modules
from gla.importing.decoder_tensors import DecoderTraits, import_decoder
from gla.importing.encoders import EncoderChoice
from gla.importing.names import NameMap, read_name_map
from gla.importing.special_tokens import SpecialTokens, Token
from gla.importing.word_lists import Words, read_vocabulary
from gla.model.checkpoint import Checkpoint, load_checkpoint
from gla.model.decoder import AttentionDecoder
from gla.model.encoders.base import Encoder
from gla.model.state_files import Tensors, read_state_dict, tensors_in
from gla.model.untrained import untrained_checkpoint

Model: TypeAlias = nn.Module | Mapping[str, Any] | Checkpoint | str | os.PathLike[str]
UNTRAINED = "untrained:"


class Imported(NamedTuple):
    encoder: Encoder
    decoder: AttentionDecoder
    vocabulary: Vocabulary
    untrained: bool = False
    search_defaults: Mapping[str, Any] = MappingProxyType({})


def load_model(
    model: Model,
    *,
    vocabulary: Words | None = None,
    start_token: Token | None = None,
    end_token: Token | None = None,
    ban: Token | Sequence[Token] = (),
    allow: Token | Sequence[Token] = (),
    name_map: NameMap | str | os.PathLike[str] | None = None,
    entry: str | None = None,
    encoder: nn.Module | str | None = None,
    encoder_weights: str | os.PathLike[str] | None = None,
    **others: Any,
) -> Imported:
    """Each keyword is gla-export's option of that name, and None leaves it unset.

    `others` are the fields of `DecoderTraits` and the encoder's settings.
    """
    settings = {name: value for name, value in others.items() if value is not None}
    traits = {f.name: settings.pop(f.name) for f in fields(DecoderTraits) if f.name in settings}
    specials = SpecialTokens(start_token, end_token, _several(ban), _several(allow))
    choice = EncoderChoice(encoder, Path(encoder_weights) if encoder_weights else None, settings)

    source = "the state dict"
    if isinstance(model, str | os.PathLike):
        source, model = str(model), _opened(model, entry)
    elif isinstance(model, Checkpoint):
        model = replace(model, decoder=live_modules.cpu_copy(model.decoder))
    elif isinstance(model, Mapping):
        model = tensors_in(model, source, entry)
    elif isinstance(model, nn.Module):
        module = live_modules.unwrapped(model)
        if encoder is None:
            choice = replace(choice, encoder=live_modules.member(module, "encoder"))
        if vocabulary is None:
            vocabulary = live_modules.member(module, "vocabulary", "vocab")
        traits = live_modules.traits_of(module) | traits
        source, model = type(module).__name__, live_modules.tensors_outside(module, choice.encoder)
    else:
        raise OptionError(
            f"model must be an nn.Module, a state dict or a path, not a {type(model).__name__}"
        )

    if isinstance(model, Checkpoint):
        if any((vocabulary, name_map, entry, traits, specials != SpecialTokens())):
            raise OptionError(
                "a gla checkpoint states its own tensors, vocabulary and variant; the options for "
                "those go with a state dict"
            )
        return _from_checkpoint(model, choice)
    names = read_name_map(name_map)
    decoder, of_encoder = import_decoder(model, names, DecoderTraits(**traits), source)
    if vocabulary is None:
        raise OptionError(f"the weights in {source} have no words; give --vocabulary")
    words = read_vocabulary(vocabulary, decoder.config.words, specials)
    return Imported(choice.build(of_encoder), decoder, words)


def _several(tokens: Token | Sequence[Token]) -> tuple[Token, ...]:
    return (tokens,) if isinstance(tokens, str | int) else tuple(tokens)


def _opened(name: str | os.PathLike[str], entry: str | None) -> Checkpoint | Tensors:
    if isinstance(name, str) and name.startswith(UNTRAINED):
        return untrained_checkpoint(name.removeprefix(UNTRAINED))
    path = checkpoint_folder(name) if isinstance(name, str) else Path(name)
    if not path.exists():
        raise CheckpointError(f"{path} is not a checkpoint: there is no such file or folder")
    return load_checkpoint(path) if path.is_dir() else read_state_dict(path, entry)


def _from_checkpoint(checkpoint: Checkpoint, choice: EncoderChoice) -> Imported:
    vocabulary, defaults = checkpoint.vocabulary, checkpoint.search_defaults
    try:
        SearchOptions.of({}, defaults).tokenised(vocabulary)
    except OptionError as cause:
        raise CheckpointError(f"the checkpoint's search_defaults: {cause}") from cause
    encoder = choice.build({}, checkpoint)
    return Imported(encoder, checkpoint.decoder, vocabulary, checkpoint.untrained, defaults)
