"""Running a graph one node at a time, so that any tensor can be read or replaced."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from gla.parity.probe import Probe
from gla.parity.weight_file import values_of

Array = NDArray[Any]


def widened(value: Any) -> Array:
    """fp16 is computed in fp32, as on any CPU."""
    return np.asarray(value, np.float32 if value.dtype == np.float16 else None)


class NodeRunner:
    """Nodes that differ only in their names and weights share a session of ONNX Runtime."""

    def __init__(self, like: onnx.ModelProto, threads: int) -> None:
        self._opsets, self._ir_version = list(like.opset_import), like.ir_version
        self._threads = threads
        self._sessions: dict[tuple[Any, ...], Probe] = {}

    def run(self, node: NodeProto, inputs: Sequence[Any], operator: str = "") -> list[Array]:
        """`operator` replaces the node's own. An input that is left out is None."""
        feed = {str(n): widened(value) for n, value in enumerate(inputs) if value is not None}
        bare = NodeProto(
            op_type=operator or node.op_type,
            input=[str(n) if str(n) in feed else "" for n in range(len(inputs))],
            output=[f"result {n}" for n in range(len(node.output))],
            attribute=node.attribute,
        )
        key = bare.SerializeToString(), *(value.dtype for value in feed.values())
        if key not in self._sessions:
            self._sessions[key] = self._session(bare, feed)
        return list(self._sessions[key].run(**feed).values())

    def _session(self, node: NodeProto, feed: Mapping[str, Array]) -> Probe:
        types = {name: helper.np_dtype_to_tensor_dtype(part.dtype) for name, part in feed.items()}
        inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
        graph = helper.make_graph([node], "node", inputs, [])
        model = helper.make_model(graph, ir_version=self._ir_version, opset_imports=self._opsets)
        is_heavy = node.op_type in ("Conv", "Gemm", "MatMul")
        return Probe(model, node.output, self._threads if is_heavy else 1)


class Tensors:
    """A graph's tensors. Each is dropped once its readers, and those of `wanted`, have had it."""

    def __init__(
        self, graph: onnx.GraphProto, inputs: Mapping[str, Array], wanted: Iterable[str]
    ) -> None:
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.values = dict(inputs)
        self._uses = Counter([*(name for node in graph.node for name in node.input), *wanted])

    def put(self, name: str, value: Array) -> None:
        if self._uses[name]:
            self.values[name] = value

    def take(self, name: str) -> Array:
        if name in self.constants:
            return values_of(self.constants[name])
        self._uses[name] -= 1
        return self.values[name] if self._uses[name] else self.values.pop(name)


class FloatRun(Tensors):
    """Runs a graph just as far as the tensor that is taken."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        runner: NodeRunner,
        inputs: Mapping[str, Array],
        wanted: Iterable[str],
    ) -> None:
        super().__init__(graph, inputs, wanted)
        self._runner, self._nodes = runner, iter(graph.node)

    def take(self, name: str) -> Array:
        while name not in self.values and name not in self.constants:
            node = next(self._nodes)
            inputs = [self.take(source) if source else None for source in node.input]
            for result, value in zip(node.output, self._runner.run(node, inputs), strict=True):
                self.put(result, value)
        return super().take(name)
