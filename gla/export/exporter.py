"""Model to bundle. The bundle appears only once it has passed the parity gate."""

import contextlib
import importlib.metadata
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from safetensors.numpy import save

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.probe import Probe
from gla.bundle.reader import Bundle, open_bundle
from gla.bundle.writer import seal
from gla.core.folded import MATRIX_TYPES
from gla.core.outputs import check_target, staged_folder
from gla.errors import GlaError, OptionError
from gla.export.fold import fold, shape_of
from gla.export.graphs import decoder_graphs, encoder_graph
from gla.export.own_graph import own_encoder_graph
from gla.export.precision import CALIBRATION_PHOTOS, calibrate_encoder, write_graphs
from gla.export.ranges import HalfRanges
from gla.importing.own_encoder import OwnEncoder
from gla.model.encoders.base import Encoder
from gla.parity.candidates import open_candidates
from gla.parity.driver import compare
from gla.parity.expectation import Expectation
from gla.parity.reference import LoadedModel
from gla.photos.finding import find_photos, sample_photos
from gla.photos.pixels import load_pixels
from gla.runtime.backends import check_gpu_is_there
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import Settings
from gla.version import PREPROCESSING, VERSION

log = logging.getLogger("gla")
FEWEST_TO_SPLIT = 8


def export_model(
    load: Callable[[], LoadedModel],
    target: Path,
    *,
    precision: str = "fp32",
    photos: Path | None = None,
    force: bool = False,
    settings: Settings = Settings(),  # noqa: B008 (it is frozen)
    expectation: Expectation | None = None,
    cpu_only: bool = False,
    libgla: Path | None = None,
) -> Manifest:
    """Raises ParityError, and leaves `target` as it was, unless the bundle matches the model.

    Loading is slow and may download, so `load` is called once the other arguments have passed.
    """
    if precision not in MATRIX_TYPES:
        raise GlaError(f"precision must be one of {', '.join(MATRIX_TYPES)}, not {precision!r}")
    if cpu_only:
        if settings.needs_gpu:
            raise OptionError("--cpu-only does not go with --tensorrt or --device cuda")
        settings = replace(settings, device="cpu")
    if libgla and not libgla.is_file():
        raise GlaError(f"{libgla}: no such file; check --libgla")
    check_target(target, force=force, kind="bundle", contents=names.ALL_FILES)
    import_onnxruntime()
    check_gpu_is_there(settings)
    if photos and not photos.exists():
        raise GlaError(f"{photos}: no such folder; check --photos")
    gate_photos = list(find_photos([photos])) if photos else sample_photos()
    if not gate_photos:
        raise GlaError(f"{photos} holds no photo for the parity check")
    if settings.threads:
        torch.set_num_threads(settings.thread_count)
    model = load()
    if model.untrained:
        log.warning("this model is untrained: its weights are seeded, so its captions mean nothing")
    notes: dict[str, Any] = {}
    calibration_photos: list[Path] = []
    if precision == "int8":
        calibration_photos, gate_photos = _split(gate_photos)
    if expectation:
        met = expectation.check(model.encoder, model.decoder, model.vocabulary)
        notes["expected_captions"] = met
        # So that on those very photos the bundle is tied to the user's code.
        gate_photos += [caption.photo for caption in expectation.captions]
        gate_photos = list({photo.resolve(): photo for photo in gate_photos}.values())
    if calibration_photos:
        seen = {photo.resolve() for photo in calibration_photos}
        also_gated = sum(photo.resolve() in seen for photo in gate_photos)
        notes["calibration"] = {"photos": len(calibration_photos), "also_gated": also_gated}

    with staged_folder(target, contents=names.ALL_FILES, force=force) as staging:
        _write_graphs(staging, model, precision, calibration_photos, for_gpu=not cpu_only)
        bundle = _write(staging, model, precision)
        parity = _gate(model, bundle, gate_photos, settings, libgla)
        parity[0] |= notes
        manifest = replace(bundle.manifest, parity=parity)
        seal(staging, manifest)
    return manifest


def _split(photos: list[Path]) -> tuple[list[Path], list[Path]]:
    """Photos to calibrate on, from all over the list since neighbours look alike, and the rest."""
    if len(photos) < FEWEST_TO_SPLIT:
        return photos, list(photos)
    count = min(CALIBRATION_PHOTOS, (len(photos) + 1) // 2)
    chosen = [photos[number * (len(photos) - 1) // (count - 1)] for number in range(count)]
    return chosen, [photo for photo in photos if photo not in chosen]


def _write_graphs(
    folder: Path, model: LoadedModel, precision: str, photos: Sequence[Path], *, for_gpu: bool
) -> None:
    log.info("tracing the model to ONNX")
    encoder = _traced(model.encoder)  # first, since a user's own may fail
    prepare, step = decoder_graphs(model.decoder, model.encoder.rows)
    graphs = {names.ENCODER: encoder, names.DECODER_PREPARE: prepare, names.DECODER_STEP: step}
    size = model.encoder.config.image_size
    calibration = calibrate_encoder(encoder, photos, size) if photos else None
    write_graphs(folder, graphs, precision, calibration, for_gpu=for_gpu)


def _traced(encoder: Encoder) -> onnx.ModelProto:
    return own_encoder_graph(encoder) if isinstance(encoder, OwnEncoder) else encoder_graph(encoder)


def _write(folder: Path, model: LoadedModel, precision: str) -> Bundle:
    """All but the graphs, which are there already."""
    (folder / names.DECODER_WEIGHTS).write_bytes(save(fold(model.decoder, precision)))
    model.vocabulary.write(folder / names.VOCABULARY)
    # A bundle gets shared, so its probe holds none of the user's photos.
    size = model.encoder.config.image_size
    pixels = np.stack([load_pixels(photo, size).square for photo in sample_photos()[:4:2]])
    with torch.inference_mode():
        expected = model.encoder(torch.tensor(pixels))
    Probe(pixels, expected.features.numpy(), expected.mask.numpy()).write(folder)
    seal(folder, manifest_of(model, precision))
    return open_bundle(folder)


def manifest_of(model: LoadedModel, precision: str) -> Manifest:
    """Without files, which sealing adds, and without the gate's result."""
    encoder = model.encoder
    tools = {tool: importlib.metadata.version(tool) for tool in ("torch", "transformers", "onnx")}
    return Manifest(
        format_version=names.FORMAT_VERSION,
        weight_layout=names.WEIGHT_LAYOUT,
        encoder=encoder.config.name,
        image_size=encoder.config.image_size,
        preprocessing=PREPROCESSING,
        precision=precision,
        decoder=shape_of(model.decoder.config, encoder.rows),
        labels=list(encoder.label_names),
        tools={"gla": VERSION, **tools, "onnxruntime": import_onnxruntime().__version__},
        parity=[],
        files={},
        untrained=model.untrained,
        search_defaults=dict(model.search_defaults),
        pins={name: pin._asdict() for name, pin in encoder.pins.items()},
        confidence=dict(encoder.confidence),
    )


def _gate(
    model: LoadedModel,
    bundle: Bundle,
    photos: Sequence[Path],
    settings: Settings,
    libgla: Path | None,
) -> list[dict[str, Any]]:
    """Raises ParityError, or gives each encoder's result for the manifest."""
    log.info("checking parity on %d photos", len(photos))
    ranges = None if bundle.manifest.precision == "fp32" else HalfRanges(bundle)
    with contextlib.ExitStack() as stack:
        candidates, not_run = open_candidates(bundle, settings, stack, libgla)
        report = compare(model, bundle, candidates, photos, ranges.check if ranges else None)
    for photo in report.unreadable:
        log.warning("left out of the parity check: %s: %s", photo["photo"], photo["reason"])
    report.raise_on_fault()
    results = report.by_encoder()
    results[0] |= {"not_run": not_run} | ({"largest_activation": ranges.largest} if ranges else {})
    return results
