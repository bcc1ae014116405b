"""A checkpoint folder, a state dict or a live module, as an encoder, a decoder and a vocabulary."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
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


@dataclass(frozen=True)
class Choices:
    """What the user says about their model."""

    vocabulary: Words | None = None
    specials: SpecialTokens = field(default_factory=SpecialTokens)
    name_map: NameMap | str | os.PathLike[str] | None = None
    entry: str | None = None
    traits: Mapping[str, Any] = field(default_factory=dict)  # fields of DecoderTraits
    encoder: EncoderChoice = field(default_factory=EncoderChoice)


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
    return import_model(model, Choices(vocabulary, specials, name_map, entry, traits, choice))


def _several(tokens: Token | Sequence[Token]) -> tuple[Token, ...]:
    return (tokens,) if isinstance(tokens, str | int) else tuple(tokens)


def import_model(model: Model, choices: Choices) -> Imported:
    if isinstance(model, nn.Module):
        return _from_module(live_modules.unwrapped(model), choices)
    if isinstance(model, Mapping):
        source = "the state dict"
        return _from_tensors(tensors_in(model, source, choices.entry), source, choices)
    if isinstance(model, Checkpoint):
        decoder = live_modules.cpu_copy(model.decoder)
        return _from_checkpoint(replace(model, decoder=decoder), choices)
    if not isinstance(model, str | os.PathLike):
        raise OptionError(
            f"model must be an nn.Module, a state dict or a path, not a {type(model).__name__}"
        )
    if isinstance(model, str) and model.startswith(UNTRAINED):
        return _from_checkpoint(untrained_checkpoint(model.removeprefix(UNTRAINED)), choices)
    path = checkpoint_folder(model) if isinstance(model, str) else Path(model)
    if not path.exists():
        raise CheckpointError(f"{path} is not a checkpoint: there is no such file or folder")
    if path.is_dir():
        return _from_checkpoint(load_checkpoint(path), choices)
    return _from_tensors(read_state_dict(path, choices.entry), str(path), choices)


def _from_checkpoint(checkpoint: Checkpoint, choices: Choices) -> Imported:
    if replace(choices, encoder=EncoderChoice()) != Choices():
        raise OptionError(
            "a gla checkpoint states its own tensors, vocabulary and variant; the options for "
            "those go with a state dict"
        )
    vocabulary, defaults = checkpoint.vocabulary, checkpoint.search_defaults
    try:
        SearchOptions.of({}, defaults).tokenised(vocabulary)
    except OptionError as cause:
        raise CheckpointError(f"the checkpoint's search_defaults: {cause}") from cause
    encoder = choices.encoder.build({}, checkpoint)
    return Imported(encoder, checkpoint.decoder, vocabulary, checkpoint.untrained, defaults)


def _from_module(model: nn.Module, choices: Choices) -> Imported:
    encoder, vocabulary = choices.encoder.encoder, choices.vocabulary
    if encoder is None:
        encoder = live_modules.member(model, "encoder")
    if vocabulary is None:
        vocabulary = live_modules.member(model, "vocabulary", "vocab")
    choices = replace(
        choices,
        vocabulary=vocabulary,
        traits={**live_modules.traits_of(model), **choices.traits},
        encoder=replace(choices.encoder, encoder=encoder),
    )
    tensors = live_modules.tensors_outside(model, encoder)
    return _from_tensors(tensors, type(model).__name__, choices)


def _from_tensors(tensors: Tensors, source: str, choices: Choices) -> Imported:
    name_map, traits = read_name_map(choices.name_map), DecoderTraits(**choices.traits)
    decoder, of_encoder = import_decoder(tensors, name_map, traits, source)
    if choices.vocabulary is None:
        raise OptionError(f"the weights in {source} have no words; give --vocabulary")
    vocabulary = read_vocabulary(choices.vocabulary, decoder.config.words, choices.specials)
    return Imported(choices.encoder.build(of_encoder), decoder, vocabulary)
