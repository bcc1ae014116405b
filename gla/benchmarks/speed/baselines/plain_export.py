"""A plain fp32 ONNX export. It shares nothing with a bundle's graphs, which are tuned."""

import logging
import warnings
from pathlib import Path
from typing import Any

from gla.benchmarks.reports.report import versions_of
from gla.benchmarks.speed.baselines.graph import Graph, cached_file
from gla.runtime.onnx_session import import_onnxruntime

BATCH_AXIS = "batch"


def export_facts(graph: Graph) -> list[Any]:
    return [graph.key, versions_of("torch", "transformers", "onnxruntime", "onnxruntime-gpu")]


def plain_onnx(graph: Graph) -> Path:
    name = f"{graph.name}-fp32.onnx"
    return cached_file(name, export_facts(graph), lambda path: _export(graph, path))


def _export(graph: Graph, path: Path) -> None:
    import torch
    from onnx_ir.passes.common import NameFixPass

    onnxruntime = import_onnxruntime()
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
    model = program.model_proto
    del model.graph.value_info[:]  # they know the batch axis by the exporter's name for it
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = BATCH_AXIS

    # The usual step before quantising: it folds constants and batch norms, in standard operators.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
