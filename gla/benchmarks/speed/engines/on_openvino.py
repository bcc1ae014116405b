"""OpenVINO on the plain export, and on what NNCF makes of that."""

import io
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

from gla.benchmarks.machine import int8_saturates, versions_of
from gla.benchmarks.speed.engines.graph import (
    FP32_NODES,
    Arrays,
    Graph,
    GraphEngine,
    Run,
    cached_file,
)
from gla.core.cpus import allowed_cpus

# As in OpenVINO's tutorials for vision transformers. NNCF's default of 0.95 moves almost all of the
# activations' range into the weights, and gives SigLIP 2's features 1.7 times the error.
_SMOOTH_QUANT_ALPHA = 0.6


def import_openvino() -> Any:
    # OpenVINO and NNCF report each import to their maker, unless this module cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


class OpenVino(GraphEngine):
    """A batch is one request, on all the threads."""

    def build(self, graph: Graph, batch: int) -> Path:
        import_openvino()
        facts = [*graph.export_facts(), versions_of("openvino")]
        if self.precision == "int8":
            facts += [versions_of("nncf"), graph.calibration_key, int8_saturates()]
        name = f"{graph.name}-openvino-{self.precision}.xml"
        path = cached_file(name, facts, lambda path: _convert(graph, path, self.precision))
        self.load(graph.name, path, batch)  # which leaves the compiled model beside it
        return path

    def load(self, graph: str, path: Path, batch: int) -> Run:
        request = self._compiled(path, batch, PERFORMANCE_HINT="LATENCY").create_infer_request()
        return lambda inputs: request.infer(
            list(inputs), share_inputs=True, share_outputs=True
        ).to_tuple()

    def _compiled(self, path: Path, batch: int, **hints: object) -> Any:
        core = import_openvino().Core()
        model = core.read_model(path)
        model.reshape({port: [batch, *list(port.partial_shape)[1:]] for port in model.inputs})
        settings = {
            "INFERENCE_NUM_THREADS": self.settings.thread_count,
            "INFERENCE_PRECISION_HINT": "f32",  # or it would take bf16 where the CPU has it
            # What was compiled on fewer CPUs may be split for fewer threads.
            "CACHE_DIR": str(path.with_name(f"compiled-on-{allowed_cpus()}-cpus")),
        }
        return core.compile_model(model, "CPU", settings | hints)


class OpenVinoStreams(OpenVino):
    """Each photo is a request of its own, and the encoder's streams take them side by side."""

    def suits(self, batch: int) -> bool:
        return min(batch, self.settings.thread_count) > 1

    def load(self, graph: str, path: Path, batch: int) -> Run:
        if graph != "encoder":
            return super().load(graph, path, batch)
        streams = min(batch, self.settings.thread_count)
        model = self._compiled(path, 1, PERFORMANCE_HINT="THROUGHPUT", NUM_STREAMS=str(streams))
        queue = import_openvino().AsyncInferQueue(model, streams)
        done: dict[int, Arrays] = {}

        def keep(request: Any, photo: int) -> None:
            done[photo] = [tensor.data.copy() for tensor in request.output_tensors]

        queue.set_callback(keep)

        def run(inputs: Arrays) -> Arrays:
            for photo in range(batch):
                queue.start_async([part[photo, None] for part in inputs], photo, share_inputs=True)
            queue.wait_all()
            return list(map(np.concatenate, zip(*map(done.pop, range(batch)), strict=True)))

        return run


def _convert(graph: Graph, path: Path, precision: str) -> None:
    openvino = import_openvino()
    model = openvino.convert_model(_with_slices_kept(graph.plain_onnx()))
    if precision == "int8":
        model = _quantised(model, graph)
    openvino.save_model(model, path, compress_to_fp16=False)


def _quantised(model: Any, graph: Graph) -> Any:
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    nncf.set_log_level(logging.ERROR)
    names = [port.any_name for port in model.inputs]
    samples = [dict(zip(names, inputs, strict=True)) for inputs in graph.calibration()]
    # The default gives 7-bit weights to the first convolution alone, and the rest then saturate.
    overflow_fix = nncf.OverflowFix.ENABLE if int8_saturates() else nncf.OverflowFix.DISABLE
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix)
    if graph.name == "encoder":
        advanced.smooth_quant_alphas.matmul = _SMOOTH_QUANT_ALPHA
    else:
        # With SmoothQuant and averaged ranges, which suit transformers, most captions change.
        advanced.smooth_quant_alphas.matmul = -1
        advanced.activations_range_estimator_params = RangeEstimatorParametersSet.MINMAX
    return nncf.quantize(
        model,
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER,  # SmoothQuant, with masks and norms left in float
        ignored_scope=nncf.IgnoredScope(patterns=[FP32_NODES], validate=False),
        advanced_parameters=advanced,
    )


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
