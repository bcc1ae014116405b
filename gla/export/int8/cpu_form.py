"""The int8 encoder in the operators that ONNX Runtime's CPU kernels run as they stand.

Activations are uint8 with fixed ranges, so batch-mates change nothing, and stay so from one
convolution to the next.
"""

import copy
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, helper

from gla.export.graph_index import RUNTIME_DOMAIN
from gla.export.int8.calibration import Floats
from gla.export.int8.layers import Layer
from gla.export.int8.plan import Plan


def cpu_nodes(plan: Plan, nodes: Iterable[NodeProto]) -> list[NodeProto]:
    writer = _Writer(plan)
    for node in nodes:
        writer.write(node)
    return writer.nodes


def unsaturated_scales(weight: Floats) -> Floats:
    """Without VNNI, x86 adds neighbouring products in 16 bits, which hold 255 * 128.

    So two neighbours' levels may add up to 128, rounding included. That is finer than the usual
    remedy of seven-bit weights, which is kept for where neighbours are not known.
    """
    rows = weight.reshape(len(weight), -1)
    heaviest = np.abs(rows).max(1)
    is_paired = weight.shape[2] % 2 == 0
    pairs = np.abs(rows[:, ::2] + rows[:, 1::2]).max(1) if is_paired else 2 * heaviest
    return np.asarray(np.maximum(np.maximum(heaviest, pairs) / 127, 1e-12), np.float32)


class _Bytes(NamedTuple):
    """The names of a uint8 tensor, its scale and its zero point."""

    values: str
    scale: str
    zero: str


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._index = plan, plan.index
        self.nodes: list[NodeProto] = []
        self._made: dict[str, _Bytes] = {}  # by an integer operator
        self._converted: dict[str, _Bytes] = {}

    def write(self, node: NodeProto) -> None:
        layer, made = self._plan.layer_of(node), self._made
        if node.output[0] in made:  # a Relu that its input's range stands for
            return
        if layer and layer.is_int8:
            self._write_layer(layer)
        elif layer:
            self.nodes += layer.float_nodes(self._index)
        elif node.output[0] not in self._plan.ranges or not all(n in made for n in node.input):
            self.nodes.append(node)
        elif node.op_type == "Add":
            addition = helper.make_node("QLinearAdd", [], [], domain=RUNTIME_DOMAIN)
            addition.input.extend([*made[node.input[0]], *made[node.input[1]]])
            self._write_integer(addition, node)
        elif node.op_type == "MaxPool":
            source, pooling = made[node.input[0]], copy.copy(node)
            pooling.input[0], pooling.output[0] = source.values, f"{node.output[0]}/bytes"
            self.nodes.append(pooling)
            self._offer(node.output[0], source._replace(values=pooling.output[0]))
        else:
            self.nodes.append(node)

    def _write_layer(self, layer: Layer) -> None:
        def constant(part: str, values: np.ndarray | np.generic) -> str:
            return self._index.add_constant(f"{layer.output}/{part}", values)

        source = self._as_bytes(layer.input)
        scales = unsaturated_scales(layer.weight)
        step = self._index.constant(source.scale)
        if layer.kernel:  # its bias is an int32, in steps of both scales
            scales = np.maximum(scales, np.abs(layer.bias) / step / 2**29)
        levels, bias = layer.rounded(scales, self._plan.channels[layer.input])
        weight = _Bytes(
            constant("levels", levels),
            constant("scales", scales),
            constant("zeros", np.zeros(len(scales), np.int8)),
        )
        if not layer.kernel:
            pairs = zip(source, weight, strict=True)
            inputs = [*(name for pair in pairs for name in pair), constant("bias", bias)]
            self.nodes.append(
                helper.make_node(
                    "MatMulIntegerToFloat",
                    inputs,
                    [layer.output],
                    layer.node.name,
                    domain=RUNTIME_DOMAIN,
                )
            )
            return
        convolution = helper.make_node("QLinearConv", [*source, *weight], [])
        convolution.attribute.extend(layer.node.attribute)
        whole_bias = np.rint(bias / (scales * step)).astype(np.int32)
        self._write_integer(convolution, layer.node, constant("bias", whole_bias))

    def _write_integer(self, node: NodeProto, original: NodeProto, *last_inputs: str) -> None:
        name = (self._index.only_reader(original, "Relu") or original).output[0]
        result = self._named(name)
        node.name = original.name
        node.input.extend([result.scale, result.zero, *last_inputs])
        node.output.append(result.values)
        self.nodes.append(node)
        self._offer(name, result)

    def _offer(self, name: str, result: _Bytes) -> None:
        """With the float tensor too, which is dropped if nothing reads it."""
        self._made[name] = result
        self.nodes.append(helper.make_node("DequantizeLinear", result, [name]))

    def _as_bytes(self, name: str) -> _Bytes:
        if name not in self._made and name not in self._converted:
            values, *grid = self._converted[name] = self._named(name)
            source = name
            if self._index.producer[name].op_type == "MaxPool":
                # Or ONNX Runtime moves the conversion up, into a pooling that is 15 times slower.
                source, floor = f"{name}/kept", self._index.add_constant(name, np.float32(-np.inf))
                self.nodes.append(helper.make_node("Max", [name, floor], [source]))
            self.nodes.append(helper.make_node("QuantizeLinear", [source, *grid], [values]))
        return self._made.get(name) or self._converted[name]

    def _named(self, name: str) -> _Bytes:
        low, high = self._plan.ranges[name]
        step = (high - low) / 255
        return _Bytes(
            f"{name}/bytes",
            self._index.add_constant(f"{name}/scale", np.float32(step)),
            self._index.add_constant(f"{name}/zero", np.uint8(round(-low / step))),
        )
