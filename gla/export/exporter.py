"""Model to bundle. The bundle appears only once it has passed the parity gate."""

import contextlib
import importlib.metadata
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from safetensors.numpy import save

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.reader import Bundle, open_bundle
from gla.bundle.writer import seal
from gla.core.files import check_target, staged_folder
from gla.core.folded import MATRIX_TYPES
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError, GlaError
from gla.export.fold import fold, shape_of
from gla.export.graphs import decoder_graphs, encoder_graph
from gla.export.own_graph import own_encoder_graph
from gla.export.precision import CALIBRATION_PHOTOS, calibrate_encoder, spread, write_graphs
from gla.export.ranges import ModelRanges
from gla.importing.own_encoder import OwnEncoder
from gla.model.checkpoint import Checkpoint, load_checkpoint
from gla.model.decoder import AttentionDecoder
from gla.model.encoders.base import Encoder
from gla.parity.decoder import ReferenceDecoder
from gla.parity.expectation import Expectation
from gla.parity.gate import BATCH_SIZES, Gate
from gla.parity.probe import WrittenEncoder
from gla.photos.finding import find_photos, sample_photos
from gla.runtime.backends import check_gpu_is_there, open_gpu_stages, open_stages
from gla.runtime.onnx_decoder import OnnxDecoder
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import GPU_BATCH, Settings
from gla.runtime.tensorrt.builder import USES_TF32
from gla.version import PREPROCESSING, VERSION

log = logging.getLogger("gla")


@dataclass(frozen=True)
class LoadedModel:
    """All that a bundle is made from, in fp32 on the CPU."""

    encoder: Encoder
    decoder: AttentionDecoder
    vocabulary: Vocabulary
    untrained: bool = False
    search_defaults: Mapping[str, Any] = field(default_factory=dict)  # fields of SearchOptions

    def __post_init__(self) -> None:
        given, taken = self.encoder.feature_width, self.decoder.config.feature_width
        if given != taken:
            raise CheckpointError(
                f"the features of the encoder {self.encoder.config.name} are {given} wide, but the "
                f"decoder takes {taken}; --encoder names the one that it was trained with"
            )

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "LoadedModel":
        return cls(
            checkpoint.load_encoder(),
            checkpoint.decoder,
            checkpoint.vocabulary,
            checkpoint.untrained,
            checkpoint.search_defaults,
        )


def export_checkpoint(
    source: Path,
    target: Path,
    *,
    precision: str = "fp32",
    photos: Path | None = None,
    force: bool = False,
    settings: Settings = Settings(),  # noqa: B008 (it is frozen)
) -> Manifest:
    """`export_model` for a checkpoint folder."""
    return export_model(
        lambda: LoadedModel.of(load_checkpoint(source)),
        target,
        precision=precision,
        photos=photos,
        force=force,
        settings=settings,
    )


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
    check_target(target, force=force, kind="bundle", contents=names.ALL_FILES)
    import_onnxruntime()
    check_gpu_is_there(settings)
    if photos and not photos.exists():
        raise GlaError(f"{photos}: no such folder; check --photos")
    gate_photos = list(find_photos([photos])) if photos else sample_photos()
    if not gate_photos:
        raise GlaError(f"{photos} holds no photo for the parity check")
    model = load()
    if model.untrained:
        log.warning("this model is untrained: its weights are seeded, so its captions mean nothing")
    met = {}
    if expectation:
        met["expected_captions"] = expectation.check(model.encoder, model.decoder, model.vocabulary)
        # So that on those very photos the bundle is tied to the user's code.
        gate_photos += [caption.photo for caption in expectation.captions]
        gate_photos = list({photo.resolve(): photo for photo in gate_photos}.values())

    with staged_folder(target, contents=names.ALL_FILES, force=force) as staging:
        log.info("tracing the model to ONNX")
        encoder = _traced(model.encoder)  # first, since a user's own may fail
        prepare, step = decoder_graphs(model.decoder, model.encoder.rows)
        graphs = {
            names.ENCODER: encoder,
            names.DECODER_PREPARE: prepare,
            names.DECODER_STEP: step,
        }
        calibration = None
        if precision == "int8":
            chosen = spread(gate_photos, CALIBRATION_PHOTOS)
            calibration = calibrate_encoder(encoder, chosen, model.encoder.config.image_size)
        write_graphs(staging, graphs, precision, calibration, for_gpu=not cpu_only)
        bundle = _write(staging, model, precision)
        ranges = None if precision == "fp32" else ModelRanges(graphs)
        del graphs, encoder, prepare, step
        parity = _check_parity(model, bundle, gate_photos, ranges, settings)
        parity[0] |= met
        manifest = replace(bundle.manifest, parity=parity)
        seal(staging, manifest)
    return manifest


def _traced(encoder: Encoder) -> onnx.ModelProto:
    return own_encoder_graph(encoder) if isinstance(encoder, OwnEncoder) else encoder_graph(encoder)


def _write(folder: Path, model: LoadedModel, precision: str) -> Bundle:
    """All but the graphs, which are there already."""
    (folder / names.DECODER_WEIGHTS).write_bytes(save(fold(model.decoder, precision)))
    model.vocabulary.write(folder / names.VOCABULARY)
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
    )


def _check_parity(
    model: LoadedModel,
    bundle: Bundle,
    photos: Sequence[Path],
    ranges: ModelRanges | None,
    settings: Settings,
) -> list[dict[str, Any]]:
    """The gate's result on the CPU, then on the GPU if `settings` lead to one."""
    encoder, reference = model.encoder, ReferenceDecoder(model.decoder, model.vocabulary)
    cpu = open_stages(bundle, Settings("cpu", threads=settings.threads))
    decoders = [cpu.decoder]
    if not isinstance(cpu.decoder, OnnxDecoder):
        decoders.append(OnnxDecoder(bundle, settings.thread_count))
    results = [Gate(encoder, reference, bundle, cpu.encoder, decoders).run(photos, ranges)]

    if gpu := open_gpu_stages(bundle, _fitting_the_gate(settings)):
        with contextlib.closing(gpu):
            result = Gate(encoder, reference, bundle, gpu.encoder, [gpu.decoder]).run(photos)
        results.append(result | {"tf32": USES_TF32})
    elif names.GPU_ENCODER in bundle.manifest.files:
        simulated = WrittenEncoder(bundle.folder / names.GPU_ENCODER)
        few = spread(photos, sum(BATCH_SIZES))
        results.append(Gate(encoder, reference, bundle, simulated, [cpu.decoder]).run(few))
    return results


def _fitting_the_gate(settings: Settings) -> Settings:
    """The caller's batch size, whose engine is then in the cache, unless the gate needs more."""
    return replace(settings, batch_size=max(settings.batch_size or GPU_BATCH, *BATCH_SIZES))
