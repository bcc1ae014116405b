"""Running a graph exactly as it is written, and reading any of its tensors."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from gla.errors import BundleError, one_line
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.protocols import Encoded

# The input of each that holds its output's zero point.
_QUANTISING = {"QuantizeLinear": 2, "QLinearConv": 7, "QLinearAdd": 7}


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
        # In the order written, a tensor is measured and freed before the next is made.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"])

    def run(self, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return dict(zip(self._tensors, self._session.run(self._tensors, inputs), strict=True))


class RangeProbe:
    """Runs a graph, which it alters, and gives the least and the largest value of `tensors`."""

    def __init__(self, model: onnx.ModelProto, tensors: Iterable[str]) -> None:
        graph, self._tensors = model.graph, dict.fromkeys(tensors)
        self._outputs = [output.name for output in graph.output]
        nodes, ends = [], []
        for node in graph.node:
            nodes.append(node)
            for name in filter(self._tensors.__contains__, node.output):
                for operator in ("ReduceMin", "ReduceMax"):
                    ends.append(f"{name}/{operator}")
                    nodes.append(helper.make_node(operator, [name], ends[-1:], keepdims=0))
        del graph.node[:]
        graph.node.extend(nodes)
        self._probe = Probe(model, self._outputs + ends)

    def run(
        self, **inputs: NDArray[Any]
    ) -> tuple[dict[str, NDArray[Any]], dict[str, tuple[float, float]]]:
        """The graph's own outputs, and the ranges."""
        found = self._probe.run(**inputs)
        return {name: found[name] for name in self._outputs}, {
            name: (float(found[f"{name}/ReduceMin"]), float(found[f"{name}/ReduceMax"]))
            for name in self._tensors
        }


class QuantisedGraph:
    """An int8 encoder, run as it is written: Q/DQ pairs round values, and stand in for a GPU."""

    def __init__(self, path: Path) -> None:
        self.name = f"{path.name} simulated on onnxruntime-cpu"
        try:
            model = onnx.load(path)
            self._zeros = _zero_points(model.graph)
            self._probe = RangeProbe(model, self._zeros)
        except Exception as error:  # those of protobuf and ONNX Runtime share no other base
            raise BundleError(f"{path}: cannot be loaded: {one_line(error)}") from error
        # The largest share of each activation's range that a photo has reached.
        self.used = dict.fromkeys(self._zeros, 0.0)

    def encode(self, pixels: NDArray[Any], upcoming: NDArray[Any] | None = None) -> Encoded:
        outputs, ranges = self._probe.run(pixels=pixels)
        for name, (low, high) in ranges.items():
            zero = self._zeros[name]
            levels = np.iinfo(zero.dtype)
            reach = max(levels.max - int(zero), int(zero) - levels.min)
            self.used[name] = max(self.used[name], max(high - zero, zero - low) / reach)
        return Encoded(**outputs)

    def unused_ranges(self) -> Mapping[str, float]:
        """How many times wider each activation's range is than the photos so far have needed.

        One coarse scale among hundreds adds too little noise to show in the features.
        """
        return {name: 1 / max(float(used), 1 / 255) for name, used in self.used.items()}


def _zero_points(graph: onnx.GraphProto) -> dict[str, NDArray[np.integer]]:
    """Of each quantised activation."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    return {
        node.output[0]: numpy_helper.to_array(constants[node.input[_QUANTISING[node.op_type]]])
        for node in graph.node
        if node.op_type in _QUANTISING and node.input[0] not in constants
    }
