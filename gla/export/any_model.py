"""`gla.export.export`: a model in any form that users have it, to a bundle."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from gla.bundle.manifest import ALL_FILES
from gla.core.outputs import refuse_inputs
from gla.core.search import SearchOptions
from gla.core.shipped import checkpoint_folder
from gla.errors import OptionError
from gla.export.exporter import export_model
from gla.importing.expected_captions import Captions, read_expected
from gla.importing.sources import UNTRAINED, Model, load_model
from gla.model.checkpoint import Checkpoint
from gla.parity.expectation import USUAL_BEAMS, Expectation
from gla.parity.reference import LoadedModel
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
    threads: int | None = None,
    tensorrt: bool = False,
    cpu_only: bool = False,
    libgla: PathLike | None = None,
    expect: Captions | None = None,
    expect_beam: int | None = None,
    expect_max_length: int | None = None,
    expect_length_penalty: float | None = None,
    **model_options: Any,
) -> Path:
    """Write the bundle `path` and return it, if it passes the parity gate.

    Each keyword is the gla-export option of that name, and takes what the option's file would
    hold as well as the file. gla-export --help describes them.

    Args:
        model: an nn.Module, which is left as it is; a state dict; or what gla-export takes.
        model_options: `vocabulary`, `name_map`, `encoder`, `image_size` and the other options that
            describe the model. A module's own `vocabulary` or `vocab`, and its `encoder`, are the
            defaults. `encoder` may also be a module that meets the encoder contract.

    Raises:
        CheckpointError: the tensors, the vocabulary or the encoder do not fit.
        ParityError: the bundle differs from the model, or the model from `expect`.
    """
    source = checkpoint_folder(model) if isinstance(model, str) else model
    encoder = model_options.get("encoder")
    code = encoder.rpartition(":")[0] if isinstance(encoder, str) else None
    inputs = (source, expect, photos, code, libgla, *model_options.values())
    refuse_inputs(Path(path), inputs, ALL_FILES)
    settings = Settings(device, encoder="tensorrt" if tensorrt else "auto", threads=threads)
    photo_folder = None if photos is None else Path(photos)
    search = _given(
        beam_size=expect_beam, max_length=expect_max_length, length_penalty=expect_length_penalty
    )
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
    is_seeded = isinstance(model, str) and model.startswith(UNTRAINED)
    export_model(
        lambda: LoadedModel(*load_model(model, **model_options)),
        Path(path),
        precision=precision,
        photos=photo_folder,
        force=force,
        settings=settings,
        is_imported=not (isinstance(model, Checkpoint) or is_folder or is_seeded),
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


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
