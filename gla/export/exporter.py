"""A model in any form that users have it, to a bundle that has passed the parity gate."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from safetensors.numpy import save

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.probe import Probe
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.core.folded import MATRIX_TYPES
from gla.core.outputs import check_target, refuse_inputs, staged_folder
from gla.core.search import SearchOptions
from gla.core.shipped import checkpoint_folder
from gla.errors import GlaError, OptionError
from gla.export.fold import fold, shape_of
from gla.export.graphs import decoder_graphs, encoder_graph
from gla.export.int8.plan import calibrate
from gla.export.own_graph import own_encoder_graph
from gla.export.precision import float_graphs, rounding_tools, write_rounded
from gla.importing.expected_captions import Captions, read_expected
from gla.importing.own_encoder import OwnEncoder
from gla.importing.sources import UNTRAINED, Model, load_model
from gla.model.checkpoint import Checkpoint, LoadedModel
from gla.parity.decoder import ReferenceDecoder
from gla.parity.expectation import USUAL_BEAMS, Expectation
from gla.parity.gate import check_bundle, tracing_tools
from gla.parity.layers.files import Graphs
from gla.parity.reference import encode, text_of
from gla.parity.sample import own_photos, read_photos, stacked
from gla.photos.finding import find_photos, sample_photos
from gla.runtime.backends import check_gpu_is_there
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import Settings
from gla.version import PREPROCESSING

log = logging.getLogger("gla")
PathLike: TypeAlias = str | os.PathLike[str]
FEWEST_TO_SPLIT, CALIBRATION_PHOTOS = 8, 32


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
    # Loading is slow and may download, so whatever can be refused without it comes first.
    if precision not in MATRIX_TYPES:
        raise OptionError(f"precision must be one of {', '.join(MATRIX_TYPES)}, not {precision!r}")
    source = checkpoint_folder(model) if isinstance(model, str) else model
    encoder = model_options.get("encoder")
    code = encoder.rpartition(":")[0] if isinstance(encoder, str) else None
    inputs = source, expect, photos, code, libgla, *model_options.values()
    refuse_inputs(target := Path(path), inputs, names.ALL_FILES)
    check_target(target, force=force, kind="bundle", contents=names.ALL_FILES)
    settings = _settings(device, threads, tensorrt, cpu_only)
    if libgla and not os.path.isfile(libgla):
        raise GlaError(f"{libgla}: no such file; check --libgla")
    folder, library = (Path(given) if given else None for given in (photos, libgla))
    files = _photos_in(folder) if folder else sample_photos()
    if expect is None and {expect_beam, expect_max_length, expect_length_penalty} != {None}:
        raise OptionError("the --expect-* options describe the captions of --expect; give it")
    searches = _searches(expect_beam, expect_max_length, expect_length_penalty)
    captions = [] if expect is None else read_expected(expect, folder)

    loaded = load_model(model, **model_options)
    if loaded.untrained:
        log.warning("this model is untrained: its weights are seeded, so its captions mean nothing")
    notes: dict[str, Any] = {}
    warnings, calibration_photos = [], list[Path]()
    if precision == "int8":
        if len(files) < FEWEST_TO_SPLIT:
            warnings.append("the same photos calibrated and checked int8; give more --photos")
        calibration_photos, files = _split(files)
        notes["calibration"] = {"photos": len(calibration_photos)}
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
    is_seeded = isinstance(model, str) and model.startswith(UNTRAINED)
    if captions:
        notes["expected_captions"] = Expectation(loaded, captions).check(searches)
        # So that on those very photos the bundle is tied to the user's code.
        files = list({f.resolve(): f for f in (*files, *(c.photo for c in captions))}.values())
    elif not (isinstance(model, Checkpoint) or is_folder or is_seeded):
        warnings.append(_unchecked_import(loaded))

    with staged_folder(target, contents=names.ALL_FILES, force=force) as staging:
        traced = [trace_model(loaded, precision)]  # the gate takes it, and frees it when it can
        _write(staging, loaded, traced[0], precision, calibration_photos, settings, not cpu_only)
        bundle = open_bundle(staging)
        report = check_bundle(loaded, traced.pop, bundle, files, settings, library)
        for photo in report.unreadable:
            log.warning("left out of the parity check: %s: %s", photo["photo"], photo["reason"])
        report.raise_on_fault()
        # A bundle gets shared, so its results name none of the user's photos.
        notes["results"] = [{n: v for n, v in c.items() if n != "where"} for c in report.checks]
        notes |= {"warnings": report.warnings + warnings, "not_run": report.not_run}
        first, *others = report.to_json()["rows"]
        seal(staging, replace(bundle.manifest, parity=[first | notes, *others]))
    return target


def trace_model(model: LoadedModel, precision: str) -> Graphs:
    """The fp32 graphs that a bundle of this precision is rounded from."""
    log.info("tracing the model to ONNX")
    encoder = model.encoder  # first, since a user's own may fail
    graph = (
        own_encoder_graph(encoder) if isinstance(encoder, OwnEncoder) else encoder_graph(encoder)
    )
    graphs = graph, *decoder_graphs(model.decoder, encoder.rows)
    return float_graphs(dict(zip(names.GRAPHS, graphs, strict=True)), precision)


def manifest_of(model: LoadedModel, precision: str) -> Manifest:
    """Without files, which sealing adds, and without the gate's result."""
    encoder = model.encoder
    return Manifest(
        encoder=encoder.config.name,
        image_size=encoder.config.image_size,
        preprocessing=PREPROCESSING,
        precision=precision,
        decoder=shape_of(model.decoder.config, encoder.rows),
        labels=list(encoder.label_names),
        tools=tracing_tools() | rounding_tools(),
        untrained=model.untrained,
        search_defaults=dict(model.search_defaults),
        pins={name: pin._asdict() for name, pin in encoder.pins.items()},
        confidence=dict(encoder.confidence),
    )


def _settings(device: str, threads: int | None, tensorrt: bool, cpu_only: bool) -> Settings:
    settings = Settings(device, encoder="tensorrt" if tensorrt else "auto", threads=threads)
    if cpu_only and settings.needs_gpu:
        raise OptionError("--cpu-only does not go with --tensorrt or --device cuda")
    import_onnxruntime()
    check_gpu_is_there(settings)
    if threads:
        torch.set_num_threads(settings.thread_count)
    return replace(settings, device="cpu") if cpu_only else settings


def _searches(beam: int | None, max_length: Any, penalty: Any) -> list[SearchOptions]:
    """Those that may have given the expected captions."""
    given = {"max_length": max_length, "length_penalty": penalty}
    given = {name: value for name, value in given.items() if value is not None}
    return [SearchOptions(size, **given) for size in (USUAL_BEAMS if beam is None else [beam])]


def _photos_in(folder: Path) -> list[Path]:
    if not folder.exists():
        raise GlaError(f"{folder}: no such folder; check --photos")
    if not (files := list(find_photos([folder]))):
        raise GlaError(f"{folder} holds no photo for the parity check")
    return files


def _split(photos: list[Path]) -> tuple[list[Path], list[Path]]:
    """Photos to calibrate on, from all over the list since neighbours look alike, and the rest."""
    if len(photos) < FEWEST_TO_SPLIT:
        return photos, photos
    count = min(CALIBRATION_PHOTOS, (len(photos) + 1) // 2)
    chosen = [photos[number * (len(photos) - 1) // (count - 1)] for number in range(count)]
    return chosen, [photo for photo in photos if photo not in chosen]


def _unchecked_import(model: LoadedModel) -> str:
    """A wrong name map or input order shows at once to a reader, but not to the gate."""
    photos = own_photos(model.encoder.config.image_size)
    decoder = ReferenceDecoder(model.decoder, model.vocabulary)
    beams = decoder.search(*encode(model, stacked(photos))[:2], model.search_options)
    texts = (text_of(model, beam) for beam in beams)
    shown = "".join(f"\n{photo.name}: {text!r}" for photo, text in zip(photos, texts, strict=True))
    return f"the import itself is unchecked; give --expect, or judge it by these captions:{shown}"


def _write(
    folder: Path,
    model: LoadedModel,
    graphs: Graphs,
    precision: str,
    photos: Sequence[Path],
    settings: Settings,
    for_gpu: bool,
) -> None:
    size, calibration = model.encoder.config.image_size, None
    probed = stacked(own_photos(size)[:2])  # a bundle gets shared, so none of the user's
    if photos:
        unreadable: list[dict[str, str]] = []
        pixels = [photo.pixels for photo in read_photos(photos, size, unreadable) if photo.file]
        for photo in unreadable:
            log.warning("left out of the calibration: %s: %s", photo["photo"], photo["reason"])
        log.info("calibrating int8 on %d photos", len(pixels))
        # With the probe's photos, so that a GPU can pass it whatever the others show.
        calibration = calibrate(graphs[names.ENCODER], [*pixels, *probed], settings.thread_count)
    write_rounded(folder, graphs, precision, calibration, for_gpu=for_gpu)
    (folder / names.DECODER_WEIGHTS).write_bytes(save(fold(model.decoder, precision)))
    model.vocabulary.write(folder / names.VOCABULARY)
    expected = encode(model, probed)
    Probe(probed, np.asarray(expected.features), expected.mask).write(folder)
    seal(folder, manifest_of(model, precision))
