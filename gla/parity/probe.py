"""Running a graph exactly as it is written, and reading any of its tensors."""

from collections.abc import Iterable
from typing import Any

import onnx
from numpy.typing import NDArray

from gla.bundle.reader import Bundle
from gla.errors import BundleError
from gla.runtime.onnx_session import import_onnxruntime


class Probe:
    def __init__(self, model: onnx.ModelProto, tensors: Iterable[str], threads: int = 0) -> None:
        self._tensors = list(tensors)
        declared = {output.name for output in model.graph.output}
        more = [onnx.ValueInfoProto(name=name) for name in self._tensors if name not in declared]
        # protobuf reads messages that follow each other as one.
        parts = model, onnx.ModelProto(graph=onnx.GraphProto(output=more))
        serialised = b"".join(part.SerializeToString() for part in parts)

        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In the order written, a weight is dequantised, used and freed before the next.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"])

    def run(self, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return dict(zip(self._tensors, self._session.run(self._tensors, inputs), strict=True))


def load_graph(bundle: Bundle, file: str) -> onnx.ModelProto:
    try:
        return onnx.load(bundle.folder / file)
    except Exception as error:  # protobuf's, which gla does not import
        raise BundleError(f"{bundle.folder / file} is no ONNX graph: {error}") from error
