"""`gla.export.export`: a model in any form that users have it, to a bundle."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from torch import nn

from gla.core.files import refuse_inputs
from gla.core.search import SearchOptions
from gla.core.shipped import checkpoint_folder
from gla.errors import OptionError
from gla.export.exporter import LoadedModel, export_model
from gla.importing.encoders import EncoderChoice
from gla.importing.expected_captions import Captions, read_expected
from gla.importing.names import NameMap
from gla.importing.sources import Choices, Model, import_model
from gla.importing.special_tokens import SpecialTokens, Token
from gla.importing.word_lists import Words
from gla.model.decoder import Rows
from gla.parity.expectation import USUAL_BEAMS, Expectation
from gla.runtime.settings import Settings

PathLike: TypeAlias = str | os.PathLike[str]


def export(
    model: Model,
    path: PathLike,
    *,
    precision: str = "fp32",
    photos: PathLike | None = None,
    force: bool = False,
    device: str = "auto",
    tensorrt: bool = False,
    cpu_only: bool = False,
    libgla: PathLike | None = None,
    vocabulary: Words | None = None,
    start_token: Token | None = None,
    end_token: Token | None = None,
    ban: Token | Sequence[Token] = (),
    allow: Token | Sequence[Token] = (),
    name_map: NameMap | PathLike | None = None,
    entry: str | None = None,
    attends_to: Rows | None = None,
    image_in_candidate: bool | None = None,
    context_first: bool | None = None,
    zero_missing_biases: bool | None = None,
    expect: Captions | None = None,
    expect_beam: int | None = None,
    expect_max_length: int | None = None,
    expect_length_penalty: float | None = None,
    encoder: nn.Module | str | None = None,
    encoder_weights: PathLike | None = None,
    **encoder_settings: Any,
) -> Path:
    """Write the bundle `path` and return it, if it passes the parity gate.

    Each keyword is the gla-export option of that name, and takes what the option's file would
    hold as well as the file. gla-export --help describes them.

    Args:
        model: an nn.Module, which is left as it is; a state dict; or what gla-export takes.
        vocabulary: None is the module's `vocabulary` or `vocab`.
        encoder: a module that meets the encoder contract, or what --encoder takes. None is the
            module's `encoder`, or else detr-dinov2.
        encoder_settings: `image_size`, `labels`, `mean` and the other options for the encoder.

    Raises:
        CheckpointError: the tensors, the vocabulary or the encoder do not fit.
        ParityError: the bundle differs from the model, or the model from `expect`.
    """
    source = checkpoint_folder(model) if isinstance(model, str) else model
    code = encoder.rpartition(":")[0] if isinstance(encoder, str) else None
    inputs = (source, vocabulary, name_map, expect, photos, code, encoder_weights, libgla)
    refuse_inputs(Path(path), [*inputs, *encoder_settings.values()])
    settings = Settings(device, encoder="tensorrt" if tensorrt else "auto")
    photo_folder = None if photos is None else Path(photos)
    choices = Choices(
        vocabulary=vocabulary,
        specials=SpecialTokens(start_token, end_token, _several(ban), _several(allow)),
        name_map=name_map,
        entry=entry,
        traits=_given(
            attends_to=attends_to,
            image_in_candidate=image_in_candidate,
            context_first=context_first,
            zero_missing_biases=zero_missing_biases,
        ),
        encoder=EncoderChoice(
            encoder, Path(encoder_weights) if encoder_weights else None, _given(**encoder_settings)
        ),
    )
    search = _given(
        beam_size=expect_beam, max_length=expect_max_length, length_penalty=expect_length_penalty
    )
    export_model(
        lambda: LoadedModel(*import_model(model, choices)),
        Path(path),
        precision=precision,
        photos=photo_folder,
        force=force,
        settings=settings,
        cpu_only=cpu_only,
        libgla=None if libgla is None else Path(libgla),
        expectation=_expectation(expect, search, photo_folder),
    )
    return Path(path)


def _expectation(
    expect: Captions | None, search: Mapping[str, Any], photos: Path | None
) -> Expectation | None:
    if expect is None:
        if search:
            raise OptionError("the --expect-* options describe the captions of --expect; give it")
        return None
    beams = [search["beam_size"]] if "beam_size" in search else USUAL_BEAMS
    searches = [SearchOptions(**{**search, "beam_size": beam}) for beam in beams]
    return Expectation(read_expected(expect, photos), searches)


def _several(tokens: Token | Sequence[Token]) -> tuple[Token, ...]:
    return (tokens,) if isinstance(tokens, str | int) else tuple(tokens)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
