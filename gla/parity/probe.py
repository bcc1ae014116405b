"""Running a graph exactly as it is written, and reading any of its tensors."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from gla.bundle.manifest import ENCODER_OUTPUTS
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.protocols import Encoded


class Probe:
    def __init__(self, model: onnx.ModelProto, tensors: Iterable[str]) -> None:
        self._tensors = list(dict.fromkeys(tensors))
        outputs = model.graph.output
        count, declared = len(outputs), {output.name for output in outputs}
        outputs.extend(onnx.ValueInfoProto(name=n) for n in self._tensors if n not in declared)
        serialised = model.SerializeToString()
        del outputs[count:]

        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"])

    def run(self, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return dict(zip(self._tensors, self._session.run(self._tensors, inputs), strict=True))


class WrittenEncoder:
    """Stands in for a GPU in the gate: Q/DQ pairs round values, and the arithmetic is in float."""

    def __init__(self, graph: Path) -> None:
        self.name = f"{graph.name} simulated on onnxruntime-cpu"
        self._probe = Probe(onnx.load(graph), ENCODER_OUTPUTS)

    def encode(self, pixels: NDArray[Any], upcoming: NDArray[Any] | None = None) -> Encoded:
        return Encoded(**self._probe.run(pixels=pixels))
