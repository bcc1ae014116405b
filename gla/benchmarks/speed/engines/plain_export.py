"""A plain fp32 ONNX export. It has none of the tuning of a bundle's graphs."""

import logging
import warnings
from pathlib import Path
from typing import Any

from gla.benchmarks.machine import versions_of
from gla.benchmarks.speed.engines.graph import Graph, cached_file

BATCH_AXIS = "batch"
# The names of the nodes that the model asks to keep in float. Every baseline grants that too.
FP32_NODES = r"[^/]*_fp32[./].*"


def export_facts(graph: Graph) -> list[Any]:
    return [graph.key, versions_of("torch", "transformers", "onnxruntime", "onnxruntime-gpu")]


def plain_onnx(graph: Graph, precision: str = "fp32") -> Path:
    write = _to_half if precision == "fp16" else _export
    name = f"{graph.name}-{precision}.onnx"
    return cached_file(name, export_facts(graph), lambda path: write(graph, path))


def _to_half(graph: Graph, path: Path) -> None:
    """A strongly typed TensorRT, like ONNX Runtime, runs in fp16 only what is written so."""
    import onnx

    from gla.export.half import to_half

    onnx.save(to_half(onnx.load(plain_onnx(graph)), graph.name), path)


def _export(graph: Graph, path: Path) -> None:
    import onnx
    import torch
    from onnx_ir.passes.common import NameFixPass

    from gla.export.graphs import named_by_module, optimise

    inputs = tuple(map(torch.from_numpy, graph.example(2)))  # an axis of 1 would be fixed
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim(BATCH_AXIS)
    for tensor in inputs:
        shapes[tensor] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        traced = torch.export.export(graph.module().eval(), inputs, dynamic_shapes=shapes)
        program = torch.onnx.export(traced, opset_version=20, optimize=False, verbose=False)
    assert program is not None
    NameFixPass()(program.model)  # a buffer and a node may share a name
    # The exporter's usual clean-up, which folds constants and removes sequence operators.
    model = optimise(named_by_module(program.model_proto))
    del model.graph.value_info[:]  # they know the batch axis by the exporter's name for it
    onnx.save(model, path)
