"""The fp32 graphs, as a bundle of each precision holds them. None of this needs torch."""

import logging
from pathlib import Path

import onnx

from gla.bundle.manifest import ENCODER, GPU_ENCODER
from gla.export.fused.form import write_fused
from gla.export.half import to_half
from gla.export.int8.calibration import Calibration
from gla.export.int8.cpu_form import cpu_nodes
from gla.export.int8.gpu_form import gpu_nodes
from gla.export.int8.plan import Plan
from gla.export.simplify import simplify
from gla.parity.layers.files import Graphs
from gla.parity.weight_file import save_in_pieces
from gla.runtime.onnx_session import import_onnxruntime
from gla.version import VERSION

log = logging.getLogger("gla")


def rounding_tools() -> dict[str, str]:
    onnxruntime = import_onnxruntime()
    return {"gla": VERSION, "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}


def float_graphs(traced: Graphs, precision: str) -> Graphs:
    """The fp32 graphs that a bundle of this precision is rounded from."""
    return {**traced, ENCODER: simplify(traced[ENCODER], for_fp16=precision == "fp16")}


def write_rounded(
    folder: Path, graphs: Graphs, precision: str, calibration: Calibration | None, *, for_gpu: bool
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
    if fraction := write_fused(plan, folder):
        log.info("the fused CPU kernels take %.0f%% of the layers' work", 100 * fraction)
    else:
        log.info("this encoder's layers do not suit the fused CPU kernels, so ONNX Runtime runs it")
    index, notes, on_cpu = plan.index, plan.notes(), cpu_nodes(plan, plan.index.nodes)
    on_gpu = gpu_nodes(plan) if for_gpu else None
    del plan  # it holds a copy of all the weights, and so does each graph that is built
    save_in_pieces(notes.attach(index.build(on_cpu)), folder / ENCODER)
    if on_gpu:
        graph = index.build(on_gpu)
        del index
        graph = to_half(notes.attach(graph), GPU_ENCODER)
        onnx.save(graph, folder / GPU_ENCODER)
