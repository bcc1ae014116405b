"""The fp32 graphs, as a bundle of each precision holds them. None of this needs torch."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from gla.bundle.manifest import ENCODER, GPU_ENCODER
from gla.errors import PhotoError
from gla.export.fused.form import write_fused
from gla.export.half import to_half
from gla.export.int8.calibration import Calibration
from gla.export.int8.cpu_form import cpu_nodes
from gla.export.int8.gpu_form import gpu_form
from gla.export.int8.plan import Plan, calibrate
from gla.export.simplify import simplify
from gla.parity.weight_file import save_in_pieces
from gla.photos.pixels import UnreadablePhoto, load_pixels

log = logging.getLogger("gla")
CALIBRATION_PHOTOS = 32


def calibrate_encoder(
    graph: onnx.ModelProto, photos: Sequence[Path], image_size: int
) -> Calibration:
    """The statistics that int8 needs, from the fp32 encoder on `photos`."""
    return calibrate(simplify(graph), calibration_pixels(photos, image_size))


def calibration_pixels(photos: Sequence[Path], image_size: int) -> list[NDArray[np.uint8]]:
    pixels = []
    for photo in photos:
        try:
            pixels.append(load_pixels(photo, image_size).square)
        except UnreadablePhoto as cause:
            log.warning("left out of the calibration: %s: %s", photo, cause)
    if not pixels:
        raise PhotoError("none of the photos for calibrating int8 can be read; check --photos")
    log.info("calibrating int8 on %d photos", len(pixels))
    return pixels


def float_graphs(
    traced: Mapping[str, onnx.ModelProto], precision: str
) -> dict[str, onnx.ModelProto]:
    """The fp32 graphs that a bundle of this precision is rounded from."""
    # Rounded to fp16 after its batch norms are folded, DETR misses the limits.
    return {**traced, ENCODER: simplify(traced[ENCODER], fold_weights=precision != "fp16")}


def write_graphs(
    folder: Path,
    graphs: Mapping[str, onnx.ModelProto],
    precision: str,
    calibration: Calibration | None = None,
    *,
    for_gpu: bool = True,
) -> dict[str, onnx.ModelProto]:
    """Write the traced `graphs`, and return the float graphs that they were rounded from."""
    graphs = float_graphs(graphs, precision)
    write_rounded(folder, graphs, precision, calibration, for_gpu=for_gpu)
    return graphs


def write_rounded(
    folder: Path,
    graphs: Mapping[str, onnx.ModelProto],
    precision: str,
    calibration: Calibration | None,
    *,
    for_gpu: bool,
) -> None:
    """int8 needs `calibration`, and only int8 has a second encoder `for_gpu`."""
    for name, graph in graphs.items():
        if precision == "int8" and name == ENCODER:
            assert calibration is not None
            _write_int8(folder, Plan(graph, calibration), for_gpu)
        else:
            onnx.save(graph if precision == "fp32" else to_half(graph, name), folder / name)


def _write_int8(folder: Path, plan: Plan, for_gpu: bool) -> None:
    count = sum(layer.is_int8 for layer in plan.layers.values())
    log.info("%d of the encoder's %d layers go to int8", count, len(plan.layers))
    if share := write_fused(plan, folder):
        log.info("the fused CPU kernels take %.0f%% of the layers' work", 100 * share)
    else:
        log.info("this encoder's layers do not suit the fused CPU kernels, so ONNX Runtime runs it")
    index, notes, on_cpu = plan.index, plan.notes(), cpu_nodes(plan, plan.index.nodes)
    on_gpu = notes.attach(gpu_form(plan)) if for_gpu else None
    del plan  # it holds all the weights, and building, saving and narrowing each copy a graph
    save_in_pieces(notes.attach(index.build(on_cpu)), folder / ENCODER)
    if on_gpu:
        onnx.save(to_half(on_gpu, GPU_ENCODER), folder / GPU_ENCODER)
