"""What is known of a graph's tensors once its batch size is fixed, without running it."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TypeProto, helper, numpy_helper, shape_inference
from onnx.checker import ValidationError
from onnx.reference import ReferenceEvaluator

from gla.export.graph_index import GraphIndex

_MOST_AXES = 16  # a constant with more elements is no shape, so inference need not read it


class StaticGraph:
    """Shape inference and constant folding, node by node, since each needs the other's results."""

    def __init__(
        self,
        index: GraphIndex,
        batch: int,
        spell_out: Callable[[NodeProto], list[NodeProto]] = lambda node: [node],
    ) -> None:
        """`spell_out` gives the nodes that one stands for, if its weights are held elsewhere."""
        self._index = index
        self._values: dict[str, NDArray[Any]] = {}
        self._types: dict[str, TypeProto] = {}
        for name, tensor in index.constants.items():
            self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        for source in index.model.graph.input:
            self._types[source.name] = kind = TypeProto()
            kind.CopyFrom(source.type)
            kind.tensor_type.shape.dim[0].dim_value = batch
        for node in index.nodes:
            # What onnx cannot work out stays unknown, and no rewrite then touches it.
            with contextlib.suppress(RuntimeError, shape_inference.InferenceError, ValidationError):
                self._visit(node, spell_out)

    def _visit(self, node: NodeProto, spell_out: Callable[[NodeProto], list[NodeProto]]) -> None:
        inputs = list(filter(None, node.input))
        if all(map(self.is_fixed, inputs)):
            for part in spell_out(node):
                self._evaluate(part, {name: self.value(name) for name in part.input if name})
        elif node.op_type == "Shape" and (shape := self.shape(inputs[0])) is not None:
            self._evaluate(node, {inputs[0]: np.broadcast_to(0, shape)})
        elif all(name in self._types for name in inputs):
            self._infer(node, inputs)

    def is_fixed(self, name: str) -> bool:
        """Whether the tensor's value is known, and so is the same for any photo."""
        return name in self._values or self._index.is_constant(name)

    def value(self, name: str) -> NDArray[Any]:
        return self._values[name] if name in self._values else self._index.constant(name)

    def shape(self, name: str) -> tuple[int, ...] | None:
        tensor = self._types.get(name, TypeProto()).tensor_type
        sizes = tuple(axis.dim_value for axis in tensor.shape.dim)
        return sizes if tensor.HasField("shape") and all(sizes) else None

    def run(self, node: NodeProto, inputs: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        opsets = {opset.domain: opset.version for opset in self._index.model.opset_import}
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(node, opsets).run(None, inputs)))

    def _evaluate(self, node: NodeProto, inputs: dict[str, NDArray[Any]]) -> None:
        for name, value in zip(node.output, self.run(node, inputs), strict=True):
            self._values[name] = value
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            self._types[name] = helper.make_tensor_type_proto(kind, value.shape)

    def _infer(self, node: NodeProto, inputs: list[str]) -> None:
        opsets = self._index.model.opset_import
        version = next(opset.version for opset in opsets if opset.domain == node.domain)
        small = {
            name: numpy_helper.from_array(self.value(name), name)
            for name in inputs
            if self.is_fixed(name) and np.prod(self.shape(name) or 0) <= _MOST_AXES
        }
        self._types |= shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, version, node.domain),
            node,
            {name: self._types[name] for name in inputs},
            small,
            opset_imports=list(opsets),
        )
