"""The parity gate: whether a bundle is the model's network, and then what its rounding costs."""

import contextlib
import importlib.metadata
import itertools
import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from tqdm import tqdm

from gla.bundle import manifest as names
from gla.bundle.reader import Bundle
from gla.parity.batches import check_batch
from gla.parity.candidates import Backends, Candidate, open_candidates
from gla.parity.driver import compare
from gla.parity.layers.decoder_weights import check_decoder_weights
from gla.parity.layers.files import LayerCheck
from gla.parity.operators import shape_faults, unsupported_operators
from gla.parity.probe import Replay, load_graph
from gla.parity.reference import LoadedModel, identity_faults
from gla.parity.report import Report
from gla.parity.sample import Photo, own_photos, read_photos, stacked
from gla.parity.tally import Tally
from gla.runtime.onnx_decoder import OnnxDecoder
from gla.runtime.settings import Settings
from gla.version import VERSION

log = logging.getLogger("gla")
Graphs = dict[str, onnx.ModelProto]  # in fp32, under the names of their files


def tracing_tools() -> dict[str, str]:
    """Their versions decide the names of a traced graph's tensors."""
    libraries = "torch", "transformers", "onnxscript"
    return {"gla": VERSION} | {name: importlib.metadata.version(name) for name in libraries}


def check_bundle(
    model: LoadedModel,
    trace: Callable[[], Graphs],
    bundle: Bundle,
    files: Sequence[Path],
    settings: Settings,
    libgla: Path | None = None,
    *,
    every_backend: bool = False,
) -> Report:
    """Ends early if the bundle is another network. `trace` gives the graphs before rounding."""
    report, manifest = Report(), bundle.manifest
    _check_files(model, bundle, report)
    if report.faults:
        return report
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(tqdm(files, unit="photo", leave=False, disable=None))
        photos = read_photos(progress, manifest.image_size, report.unreadable)
        first, own = list(itertools.islice(photos, 2)), own_photos(manifest.image_size)
        if others := tracing_tools().items() - manifest.tools.items():
            report.warnings.append(
                "its layers were not checked, because it was not traced with {} {}; export it "
                "again".format(*min(others))
            )
        else:
            _check_layers(model, bundle, trace(), [*own[:2], *first], settings, report)
        if not report.faults:
            log.info("measuring what rounding costs on %d photos", len(files))
            candidates, report.not_run = open_candidates(
                bundle, settings, stack, libgla, every_backend=every_backend
            )
            compare(model, manifest.precision, candidates, itertools.chain(first, photos), report)
        if not report.faults:
            _check_encoders(bundle, candidates, own, report)
    return report


def _check_files(model: LoadedModel, bundle: Bundle, report: Report) -> None:
    manifest = bundle.manifest
    files = names.MANIFEST, names.DECODER_WEIGHTS, manifest.gpu_encoder
    identity, weights, graph = tallies = [Tally(file, manifest.precision) for file in files]
    if faults := list(identity_faults(model, bundle)):
        identity.fail("identity", "; ".join(faults))
    else:
        state = {name: part.numpy() for name, part in model.decoder.state_dict().items()}
        in_candidate = model.decoder.config.image_in_candidate
        check_decoder_weights(bundle.read_weights(), state, in_candidate, weights)
    is_only_for_gpus = names.GPU_ENCODER in manifest.files
    if is_only_for_gpus or manifest.precision != "int8":
        for_gpus = load_graph(bundle, manifest.gpu_encoder)
        for fault in shape_faults(for_gpus):
            graph.fail("operators", fault)
        for fault in itertools.islice(unsupported_operators(for_gpus), 1):
            if is_only_for_gpus:
                graph.fail("operators", f"{fault}; --cpu-only leaves this graph out")
            else:
                report.warnings.append(fault)
    report.add(tallies)


def _check_layers(
    model: LoadedModel,
    bundle: Bundle,
    graphs: Graphs,
    photos: Sequence[Photo],
    settings: Settings,
    report: Report,
) -> None:
    """The bundle against the float graphs, and those against PyTorch within the fp32 limits."""
    log.info("checking each layer")
    layers = LayerCheck(bundle, graphs, settings.thread_count)
    encoded = layers.run(stacked(photos))
    report.add(layers.tallies)
    if encoded is None:
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in (names.DECODER_PREPARE, names.DECODER_STEP):
            onnx.save(graphs[file], Path(folder) / file)
        decoder = OnnxDecoder(replace(bundle, folder=Path(folder)), settings.thread_count)
    decoder.name = "decoder"
    traced = Backends(Replay("the traced encoder", encoded), decoder, "fp32")
    compare(model, "fp32", [traced], photos, against_pytorch := Report(), [len(photos)])
    report.checks += against_pytorch.checks


def _check_encoders(
    bundle: Bundle, candidates: Sequence[Candidate], photos: Sequence[Photo], report: Report
) -> None:
    precision = bundle.manifest.precision
    sizes = {each.encoder: each.batch_size for each in candidates if isinstance(each, Backends)}
    for encoder, size in sizes.items():
        if size:
            check_batch(encoder, size, photos, tally := Tally(encoder.name, precision))
            report.add([tally])
    if names.PROBE in bundle.manifest.files:
        probe, (*_, nearest_to_a_gpu) = bundle.read_probe(), sizes
        found = nearest_to_a_gpu.encode(probe.pixels)
        features, objects = np.asarray(found.features), found.boxes.shape[1]
        if fault := probe.fault(features, found.mask, objects, precision):
            report.warnings.append(f"a GPU may refuse this bundle, because on its probe {fault}")
