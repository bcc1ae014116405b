"""Model to bundle. The bundle appears only once it has passed the parity gate."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors.numpy import save

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.probe import Probe
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.core.folded import MATRIX_TYPES
from gla.core.outputs import check_target, staged_folder
from gla.errors import GlaError, OptionError
from gla.export.fold import fold, shape_of
from gla.export.graphs import decoder_graphs, encoder_graph
from gla.export.int8.plan import calibrate
from gla.export.own_graph import own_encoder_graph
from gla.export.precision import CALIBRATION_PHOTOS, calibration_pixels, float_graphs, write_rounded
from gla.importing.own_encoder import OwnEncoder
from gla.parity.decoder import ReferenceDecoder
from gla.parity.expectation import Expectation
from gla.parity.gate import Graphs, check_bundle, tracing_tools
from gla.parity.reference import LoadedModel
from gla.parity.sample import own_photos, stacked
from gla.photos.finding import find_photos, sample_photos
from gla.runtime.backends import check_gpu_is_there
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import Settings
from gla.version import PREPROCESSING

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
    is_imported: bool = False,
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
    warnings, calibration_photos = [], list[Path]()
    if precision == "int8":
        if len(gate_photos) < FEWEST_TO_SPLIT:
            warnings.append("the same photos calibrated and checked int8; give more --photos")
        calibration_photos, gate_photos = _split(gate_photos)
        notes["calibration"] = {"photos": len(calibration_photos)}
    if expectation:
        met = expectation.check(model.encoder, model.decoder, model.vocabulary)
        notes["expected_captions"] = met
        # So that on those very photos the bundle is tied to the user's code.
        gate_photos += [caption.photo for caption in expectation.captions]
        gate_photos = list({photo.resolve(): photo for photo in gate_photos}.values())
    elif is_imported:
        warnings.append(_unchecked_import(model))

    with staged_folder(target, contents=names.ALL_FILES, force=force) as staging:
        traced = [trace_model(model, precision)]  # the gate takes it, and frees it when it can
        _write(staging, model, traced[0], precision, calibration_photos, settings, not cpu_only)
        bundle = open_bundle(staging)
        report = check_bundle(model, traced.pop, bundle, gate_photos, settings, libgla)
        for photo in report.unreadable:
            log.warning("left out of the parity check: %s: %s", photo["photo"], photo["reason"])
        report.raise_on_fault()
        report.warnings += warnings
        first, *others = report.for_manifest()
        manifest = replace(bundle.manifest, parity=[first | notes, *others])
        seal(staging, manifest)
    return manifest


def trace_model(model: LoadedModel, precision: str) -> Graphs:
    """The fp32 graphs that a bundle of this precision is rounded from."""
    log.info("tracing the model to ONNX")
    encoder = model.encoder  # first, since a user's own may fail
    graph = (
        own_encoder_graph(encoder) if isinstance(encoder, OwnEncoder) else encoder_graph(encoder)
    )
    prepare, step = decoder_graphs(model.decoder, encoder.rows)
    graphs = {names.ENCODER: graph, names.DECODER_PREPARE: prepare, names.DECODER_STEP: step}
    return float_graphs(graphs, precision)


def _split(photos: list[Path]) -> tuple[list[Path], list[Path]]:
    """Photos to calibrate on, from all over the list since neighbours look alike, and the rest."""
    if len(photos) < FEWEST_TO_SPLIT:
        return photos, list(photos)
    count = min(CALIBRATION_PHOTOS, (len(photos) + 1) // 2)
    chosen = [photos[number * (len(photos) - 1) // (count - 1)] for number in range(count)]
    return chosen, [photo for photo in photos if photo not in chosen]


@torch.inference_mode()
def _unchecked_import(model: LoadedModel) -> str:
    """A wrong name map or input order shows at once to a reader, but not to the gate."""
    photos = own_photos(model.encoder.config.image_size)
    found = model.encoder(torch.tensor(stacked(photos))).numpy()
    decoder = ReferenceDecoder(model.decoder, model.vocabulary)
    beams = decoder.search(found.features, found.mask, model.search_options)
    texts = (" ".join(model.vocabulary.words[t] for h in b[:1] for t in h.tokens) for b in beams)
    shown = "".join(f"\n{p.name}: {text!r}" for p, text in zip(photos, texts, strict=True))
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
        # With the probe's photos, so that a GPU can pass it whatever the others show.
        pixels = [*calibration_pixels(photos, size), *probed]
        calibration = calibrate(graphs[names.ENCODER], pixels, settings.thread_count)
    write_rounded(folder, graphs, precision, calibration, for_gpu=for_gpu)
    (folder / names.DECODER_WEIGHTS).write_bytes(save(fold(model.decoder, precision)))
    model.vocabulary.write(folder / names.VOCABULARY)
    with torch.inference_mode():
        expected = model.encoder(torch.tensor(probed))
    Probe(probed, expected.features.numpy(), expected.mask.numpy()).write(folder)
    seal(folder, manifest_of(model, precision))


def manifest_of(model: LoadedModel, precision: str) -> Manifest:
    """Without files, which sealing adds, and without the gate's result."""
    encoder = model.encoder
    tools = {"onnx": onnx.__version__, "onnxruntime": import_onnxruntime().__version__}
    return Manifest(
        format_version=names.FORMAT_VERSION,
        weight_layout=names.WEIGHT_LAYOUT,
        encoder=encoder.config.name,
        image_size=encoder.config.image_size,
        preprocessing=PREPROCESSING,
        precision=precision,
        decoder=shape_of(model.decoder.config, encoder.rows),
        labels=list(encoder.label_names),
        tools=tracing_tools() | tools,
        parity=[],
        files={},
        untrained=model.untrained,
        search_defaults=dict(model.search_defaults),
        pins={name: pin._asdict() for name, pin in encoder.pins.items()},
        confidence=dict(encoder.confidence),
    )
