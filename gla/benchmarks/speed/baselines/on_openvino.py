"""OpenVINO on the plain export, and on what NNCF makes of that."""

import io
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

from gla.benchmarks.reports.report import versions_of
from gla.benchmarks.speed.baselines.graph import Graph, Run, cached_file
from gla.benchmarks.speed.baselines.plain_export import export_facts, plain_onnx
from gla.core.cpus import allowed_cpus

BACKEND = "openvino-cpu"


def import_openvino() -> Any:
    # OpenVINO and NNCF report each import to their maker, unless this module cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def build(graph: Graph, precision: str, batch: int, threads: int) -> Path:
    import_openvino()
    plain = plain_onnx(graph)
    facts = [*export_facts(graph), versions_of("openvino")]
    if precision == "int8":
        facts += [versions_of("nncf"), graph.calibration_key]
    name = f"{graph.name}-openvino-{precision}.xml"
    path = cached_file(name, facts, lambda path: _convert(graph, plain, path, precision))
    load(path, batch, threads)  # which leaves the compiled model beside it
    return path


def load(path: Path, batch: int, threads: int) -> Run:
    core = import_openvino().Core()
    model = core.read_model(path)
    model.reshape({port: [batch, *list(port.partial_shape)[1:]] for port in model.inputs})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # or it would take bf16 where the CPU has it
        # What was compiled on fewer CPUs may be split for fewer threads.
        "CACHE_DIR": str(path.with_name(f"compiled-on-{allowed_cpus()}-cpus")),
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(
        list(inputs), share_inputs=True, share_outputs=True
    ).to_tuple()


def _convert(graph: Graph, plain: Path, path: Path, precision: str) -> None:
    openvino = import_openvino()
    model = openvino.convert_model(_with_slices_kept(plain))
    if precision == "int8":
        import nncf

        nncf.set_log_level(logging.ERROR)
        names = [port.any_name for port in model.inputs]
        samples = [dict(zip(names, inputs, strict=True)) for inputs in graph.calibration()]
        # This type quantises convolutions and products, and leaves masks and norms in float.
        model = nncf.quantize(
            model,
            nncf.Dataset(samples),
            subset_size=len(samples),
            model_type=nncf.ModelType.TRANSFORMER,
        )
    openvino.save_model(model, path, compress_to_fp16=False)


def _with_slices_kept(plain: Path) -> io.BytesIO:
    """OpenVINO drops a slice from 0 before a gather, even one of another axis, and then fails.

    A start far below 0 means the same, and is not dropped.
    """
    import onnx

    model = onnx.load(plain)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    gathered = {node.input[0] for node in graph.node if node.op_type == "GatherElements"}
    for node in graph.node:
        if node.op_type == "Slice" and node.output[0] in gathered and node.input[1] in constants:
            starts = onnx.numpy_helper.to_array(constants[node.input[1]])
            node.input[1] = f"{node.name}/starts"
            far_below = np.where(starts == 0, -(2**30), starts)
            graph.initializer.append(onnx.numpy_helper.from_array(far_below, node.input[1]))
    return io.BytesIO(model.SerializeToString())
