"""ONNX Runtime on the plain export, and on what its own quantisers make of that."""

import logging
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gla.benchmarks.reports.report import cpu_fact
from gla.benchmarks.speed.baselines.graph import Graph, Run, cached_file
from gla.benchmarks.speed.baselines.plain_export import BATCH_AXIS, export_facts, plain_onnx
from gla.runtime.onnx_session import import_onnxruntime

BACKEND = "onnxruntime-cpu"
_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "MaxPool")


def build(graph: Graph, precision: str, batch: int, threads: int) -> Path:
    import_onnxruntime()
    plain = plain_onnx(graph)
    if precision == "fp32":
        return plain
    # Without VNNI, sums of 8-bit weights saturate. Its manual's remedy is 7 bits, at equal speed.
    reduce_range = "vnni" not in cpu_fact("flags")
    return cached_file(
        f"{graph.name}-onnxruntime-int8.onnx",
        [*export_facts(graph), graph.calibration_key, reduce_range],
        lambda path: _quantise(graph, plain, path, reduce_range),
    )


def load(path: Path, batch: int, threads: int) -> Run:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_free_dimension_override_by_name(BATCH_AXIS, batch)  # so that shapes fold away
    # Or one session's idle threads spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _quantise(graph: Graph, plain: Path, path: Path, reduce_range: bool) -> None:
    """As its manual advises: calibrated for convolutions, dynamic for transformers and LSTMs."""
    import onnx
    from onnxruntime import quantization

    model, source = onnx.load(plain), plain
    names, trunk = [port.name for port in model.graph.input], _convolutional_trunk(model)
    weights = {"per_channel": True, "reduce_range": reduce_range}
    # It advises the folding that the export has done, in a way that would set up the root logger.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        if trunk:
            feeds = (dict(zip(names, inputs, strict=True)) for inputs in graph.calibration())
            quantization.quantize_static(
                plain,
                source := path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=["Conv", *_BETWEEN_CONVOLUTIONS],
                nodes_to_quantize=trunk,
                activation_type=quantization.QuantType.QUInt8,
                **weights,
            )
        quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"], **weights)
    finally:
        logging.root.removeHandler(silence)


def _convolutional_trunk(model: Any) -> list[str]:
    """The convolutions and the nodes that join them, which must be int8 for the data to stay so."""
    trunk: list[str] = []
    outputs: set[str] = set()
    for node in model.graph.node:
        joins = node.op_type in _BETWEEN_CONVOLUTIONS and outputs.issuperset(node.input)
        if node.op_type == "Conv" or joins:
            trunk.append(node.name)
            outputs.update(node.output)
    return trunk
