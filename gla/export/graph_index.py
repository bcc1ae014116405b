"""Looking up and rewiring the nodes of an ONNX graph."""

import copy
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, ValueInfoProto, helper, numpy_helper

from gla.parity.weight_file import values_of, with_values

RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators
LAYER_OPERATORS = ("Conv", "Gemm", "MatMul")


class GraphIndex:
    """A pass edits copies of the nodes, and `build` makes a new model of them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = [copy.copy(node) for node in model.graph.node]
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.outputs = {tensor.name for tensor in model.graph.output}
        self.reindex()

    def reindex(self) -> None:
        self.nodes = [node for node in self.nodes if node.output]
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)

    def is_constant(self, name: str) -> bool:
        return name in self.constants

    def constant(self, name: str) -> NDArray[Any]:
        return values_of(self.constants[name])

    def add_constant(self, name: str, values: NDArray[Any] | np.generic) -> str:
        """The name that it got, which no other tensor has."""
        while name in self.constants or name in self.producer:
            name += "_"
        self.constants[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def only_reader(self, node: NodeProto, *operators: str) -> NodeProto | None:
        """The one node that uses `node`'s result, if it is one of `operators`."""
        readers = self.readers[node.output[0]]
        is_private = len(readers) == 1 and node.output[0] not in self.outputs
        return readers[0] if is_private and readers[0].op_type in operators else None

    def constant_operand(self, node: NodeProto) -> NDArray[Any] | None:
        names = [name for name in node.input if self.is_constant(name)]
        return self.constant(names[0]) if len(names) == 1 else None

    def absorb(self, node: NodeProto, reader: NodeProto) -> None:
        """`node` now makes the result of `reader`, which goes at the next `reindex`."""
        node.output[0] = reader.output.pop()
        self.producer[node.output[0]] = node

    def bias_addition(self, product: NodeProto) -> tuple[NodeProto, NDArray[Any]] | None:
        """The sum that alone reads a MatMul by a constant, and its constant for each column."""
        addition = self.only_reader(product, "Add")
        bias = self.constant_operand(addition) if addition else None
        columns = tuple(self.constants[product.input[1]].dims[1:])
        return (addition, bias) if addition and bias is not None and bias.shape == columns else None

    def build(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[ValueInfoProto] = (),
        outputs: Sequence[ValueInfoProto] = (),
        *,
        keep_aside: bool = False,
    ) -> onnx.ModelProto:
        """Nodes and constants that no output needs are left out. The ends default to the old.

        `keep_aside` leaves weights in their scratch file.
        """
        old = self.model.graph
        inputs, outputs = inputs or old.input, outputs or old.output
        needed, kept = {tensor.name for tensor in outputs}, []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(filter(None, node.input))
        model = helper.make_model(
            helper.make_graph(kept[::-1], old.name, inputs, outputs),
            ir_version=self.model.ir_version,
            opset_imports=self.model.opset_import,
        )
        constants = (t for name, t in self.constants.items() if name in needed)
        model.graph.initializer.extend(constants if keep_aside else map(with_values, constants))
        if any(node.domain == RUNTIME_DOMAIN for node in kept):
            model.opset_import.add(domain=RUNTIME_DOMAIN, version=1)
        return model


def is_in_fp32_module(node: NodeProto) -> bool:
    """Modules named `*_fp32` stay in float. A node's name starts with its module's path."""
    return bool(re.match(r"[^/]*_fp32[./]", node.name))


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, default)
