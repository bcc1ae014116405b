"""Running a graph one node at a time, so that any tensor can be read or replaced."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from gla.parity.weight_file import values_of
from gla.runtime.onnx_session import import_onnxruntime

Array = NDArray[Any]


class NodeRunner:
    """Nodes that differ only in their names and weights share a session of ONNX Runtime."""

    def __init__(self, like: onnx.ModelProto, threads: int) -> None:
        self._opsets, self._ir_version = list(like.opset_import), like.ir_version
        self._threads = threads
        self._sessions: dict[tuple[Any, ...], Any] = {}

    def run(self, node: NodeProto, inputs: Sequence[Any], operator: str = "") -> list[Array]:
        """`operator` replaces the node's own. An input that is left out is None."""
        feed = {str(n): np.asarray(value) for n, value in enumerate(inputs) if value is not None}
        bare = NodeProto(
            op_type=operator or node.op_type,
            input=[str(n) if str(n) in feed else "" for n in range(len(inputs))],
            output=[f"result {n}" for n in range(len(node.output))],
            attribute=node.attribute,
        )
        key = bare.SerializeToString(), *(value.dtype for value in feed.values())
        if key not in self._sessions:
            self._sessions[key] = self._session(bare, feed)
        return list(self._sessions[key].run(None, feed))

    def _session(self, node: NodeProto, feed: Mapping[str, Array]) -> Any:
        types = {name: helper.np_dtype_to_tensor_dtype(part.dtype) for name, part in feed.items()}
        inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "node", inputs, outputs)
        model = helper.make_model(graph, ir_version=self._ir_version, opset_imports=self._opsets)
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        is_heavy = node.op_type in ("Conv", "Gemm", "MatMul")
        options.intra_op_num_threads = self._threads if is_heavy else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena, options.log_severity_level = False, 4
        serialised = model.SerializeToString()
        return onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"])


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
    """Runs the float graph just as far as the tensor that is taken."""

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
