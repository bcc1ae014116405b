"""A plain fp32 ONNX export. It has none of the tuning of a bundle's graphs."""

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

    from gla.export.graphs import TRACED_BATCH, optimise, trace
    from gla.export.own_graph import own_encoder_graph
    from gla.importing.own_encoder import OwnEncoder

    if isinstance(graph.module, OwnEncoder):  # a user's code may need gla-export's help
        model = own_encoder_graph(graph.module)
    else:
        example = map(torch.from_numpy, graph.example(TRACED_BATCH))
        inputs = {f"input_{i}": tensor for i, tensor in enumerate(example)}
        results = graph.module(*inputs.values())
        outputs = [f"output_{i}" for i, result in enumerate(results) if result is not None]
        # The exporter's usual clean-up, which folds constants and removes sequence operators.
        model = optimise(trace(graph.module, inputs, outputs))
    del model.graph.value_info[:]  # they know the batch axis by the exporter's name for it
    onnx.save(model, path)
