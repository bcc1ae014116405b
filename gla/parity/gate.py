"""The parity gate: whether a bundle is the model's network, and then what its rounding costs."""

import contextlib
import importlib.metadata
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from tqdm import tqdm

from gla.bundle import manifest as names
from gla.bundle.reader import Bundle
from gla.model.checkpoint import LoadedModel
from gla.parity.batch import Batch
from gla.parity.encoder import check_batch_mates
from gla.parity.layers.decoder_weights import check_decoder_weights
from gla.parity.layers.files import Graphs, LayerCheck
from gla.parity.libgla import Libgla
from gla.parity.operators import check_operators
from gla.parity.reference import identity_faults
from gla.parity.routes import Route, open_routes
from gla.parity.sample import FEWEST_PHOTOS, Photo, own_photos, read_photos, stacked
from gla.parity.tally import Report, ReportedFault
from gla.runtime.onnx_decoder import OnnxDecoder
from gla.runtime.settings import CPU_BATCH, GPU_BATCH, Settings
from gla.version import VERSION

log = logging.getLogger("gla")
BATCH_SIZES = (1, CPU_BATCH, 7)  # none is the size at which graphs are traced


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
    """Ends at the first stage that finds a fault. `trace` gives the graphs before rounding."""
    manifest, report = bundle.manifest, Report(bundle.manifest.precision)
    with contextlib.suppress(ReportedFault), contextlib.ExitStack() as stack:
        if faults := list(identity_faults(model, bundle)):
            report.tally(names.MANIFEST).fail("identity", "; ".join(faults))
        report.raise_on_fault()
        state = {name: part.numpy() for name, part in model.decoder.state_dict().items()}
        check_decoder_weights(bundle, state, model.decoder.config.image_in_candidate, report)
        check_operators(bundle, report)
        report.raise_on_fault()

        progress = stack.enter_context(tqdm(files, unit="photo", leave=False, disable=None))
        photos = read_photos(progress, manifest.image_size, report.unreadable)
        first, own = list(itertools.islice(photos, 2)), own_photos(manifest.image_size)
        if others := tracing_tools().items() - manifest.tools.items():
            report.warnings.append(
                "its layers were not checked, because it was not traced with {} {}; export it "
                "again".format(*min(others))
            )
        else:
            _check_layers(model, bundle, trace(), [*own[:2], *first], settings.thread_count, report)

        log.info("measuring what rounding costs on %d photos", len(files))
        settings = replace(settings, batch_size=GPU_BATCH)  # a first run then finds its engine
        routes = list(open_routes(bundle, settings, every_backend, stack, report))
        if library := Libgla(libgla, bundle.folder, settings) if libgla else None:
            stack.callback(library.close)
        else:
            report.not_run.append({"backend": "libgla", "reason": "name it with --libgla FILE"})
        _measure_rounding(model, routes, library, itertools.chain(first, photos), report)
        for route in routes:
            if route.batch_size:
                check_batch_mates(route.encode, route.batch_size, own, report.tally(route.name))
        if names.PROBE in manifest.files:
            _try_probe(bundle, routes[-1], report)  # the last route is the nearest to a GPU
    return report


def _check_layers(
    model: LoadedModel,
    bundle: Bundle,
    graphs: Graphs,
    photos: Sequence[Photo],
    threads: int,
    report: Report,
) -> None:
    """The bundle against the float graphs, and those against PyTorch within the fp32 limits."""
    log.info("checking each layer")
    encoded = LayerCheck(bundle, graphs, threads, report).run(stacked(photos))
    with tempfile.TemporaryDirectory() as folder:
        for file in (names.DECODER_PREPARE, names.DECODER_STEP):
            onnx.save(graphs[file], Path(folder) / file)
        decoder = OnnxDecoder(replace(bundle, folder=Path(folder)), threads)
    decoder.name = "decoder"
    in_fp32 = Report("fp32", report.tallies)  # its checks count, but not its captions
    Batch(model, photos, in_fp32).check(Route("the traced encoder", lambda _: encoded, [decoder]))
    report.raise_on_fault()


def _measure_rounding(
    model: LoadedModel,
    routes: Sequence[Route],
    libgla: Libgla | None,
    photos: Iterator[Photo],
    report: Report,
) -> None:
    measured = 0
    for size in itertools.cycle(BATCH_SIZES):
        if not (some := list(itertools.islice(photos, size))):
            break
        batch = Batch(model, some, report)
        for route in routes:
            if route.batch_size or measured < FEWEST_PHOTOS:  # a simulation is slow
                batch.check(route)
        if libgla:
            batch.check_libgla(libgla)
        measured += sum(photo.shows_cost(report.precision) for photo in some)
    report.raise_on_fault()
    if near_ties := max(counts["near_ties"] for counts in report.counts.values()):
        report.warnings.append(
            f"near-ties in the encoder changed what it found in {near_ties} of the photos, so only "
            "their scene rows were compared"
        )
    if not measured:
        report.warnings.append("what int8 costs was not checked: all the pictures are flat")


def _try_probe(bundle: Bundle, route: Route, report: Report) -> None:
    probe = bundle.read_probe()
    found = route.encode(probe.pixels)
    features, objects = np.asarray(found.features), found.boxes.shape[1]
    if fault := probe.fault(features, found.mask, objects, report.precision):
        report.warnings.append(f"a GPU may refuse this bundle, because on its probe {fault}")
