"""Running a graph exactly as it is written, and reading any of its tensors."""

from collections.abc import Iterable
from typing import Any

import onnx
from numpy.typing import NDArray

from gla.bundle.manifest import GPU_ENCODER
from gla.bundle.reader import Bundle
from gla.errors import BundleError, one_line
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.protocols import Encoded


class Probe:
    def __init__(self, model: onnx.ModelProto, tensors: Iterable[str], threads: int = 0) -> None:
        self._tensors = list(dict.fromkeys(tensors))
        outputs = model.graph.output
        count, declared = len(outputs), {output.name for output in outputs}
        outputs.extend(onnx.ValueInfoProto(name=n) for n in self._tensors if n not in declared)
        serialised = model.SerializeToString()
        del outputs[count:]

        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In the order written, a tensor is measured and freed before the next is made.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"])

    def run(self, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return dict(zip(self._tensors, self._session.run(self._tensors, inputs), strict=True))


def load_graph(bundle: Bundle, file: str) -> onnx.ModelProto:
    try:
        return onnx.load(bundle.folder / file)
    except Exception as error:  # protobuf's, which gla does not import
        raise BundleError(f"{bundle.folder / file} is no ONNX graph: {error}") from error


class SimulatedGraph:
    """TensorRT's int8 graph, run as it is written: its Q/DQ pairs round values as a GPU would."""

    name = f"{GPU_ENCODER} simulated"

    def __init__(self, bundle: Bundle, threads: int) -> None:
        model = load_graph(bundle, GPU_ENCODER)
        try:
            self._probe = Probe(model, bundle.manifest.encoder_outputs, threads)
        except Exception as error:  # those of ONNX Runtime share no other base
            raise BundleError(f"{GPU_ENCODER} cannot be loaded: {one_line(error)}") from error

    def encode(self, pixels: NDArray[Any], upcoming: NDArray[Any] | None = None) -> Encoded:
        return Encoded(**self._probe.run(pixels=pixels))


class Replay:
    """Stands in for an encoder, for the one batch that it has already encoded."""

    def __init__(self, name: str, encoded: Encoded) -> None:
        self.name, self._encoded = name, encoded

    def encode(self, pixels: NDArray[Any], upcoming: NDArray[Any] | None = None) -> Encoded:
        return self._encoded
