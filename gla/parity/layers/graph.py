"""A stored ONNX graph, evaluated node by node with its rounding taken out.

Each rounded weight and each int8 range is first checked, and then replaced by the exact value. What
is left must give the float graph's tensors. Each node gets the float graph's own inputs, so an
error belongs to one layer and no near-tie can fall the other way.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from gla.parity.layers.comparison import HUGE, Comparison, relative_error, steps_off
from gla.parity.layers.evaluation import Array, FloatRun, NodeRunner, Tensors, widened
from gla.parity.weight_file import values_of

_INTEGER_RESULTS = ("QLinearConv", "QLinearAdd")


def compared_tensors(graph: onnx.GraphProto) -> list[str]:
    return [_float_name(node, name) for node in graph.node for name in node.output]


def _float_name(node: NodeProto, tensor: str) -> str:
    if node.op_type in _INTEGER_RESULTS:
        return tensor.removesuffix("/bytes")
    return re.sub(r"(/fp16|/fp32)+$", "", tensor)


class GraphCheck:
    def __init__(
        self, graph: onnx.GraphProto, comparison: Comparison, expected: FloatRun, runner: NodeRunner
    ) -> None:
        self._graph, self._comparison = graph, comparison
        self._expected, self._runner = expected, runner
        self._halves = {t.name for t in graph.initializer if t.data_type == TensorProto.FLOAT16}
        self._quantity = "half_layer" if self._halves and comparison.notes.ranges else "layer"
        self._drifts: dict[str, Array] = {}  # of the weights that DequantizeLinear makes
        self._photos = 1

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = [tensor.name for tensor in self._graph.output]
        self._photos = len(next(iter(inputs.values())))
        self._tensors = Tensors(self._graph, inputs, outputs)
        for node in self._graph.node:
            names = [_float_name(node, name) for name in node.output]
            is_known = names[0] in self._comparison.makers or not node.name
            self._layer = self._comparison.layer(names[0]) if is_known else node.name
            with self._comparison.blaming(self._layer):
                values = self._evaluate(node, [self._read(n) if n else None for n in node.input])
                for name, float_name, value in zip(node.output, names, values, strict=True):
                    if node.op_type not in _INTEGER_RESULTS:
                        value = self._compared(float_name, self._in_range(node, name, value))
                    self._tensors.put(name, value)
        made = {name for node in self._graph.node for name in node.output}.intersection(outputs)
        for name in self._comparison.outputs.intersection(self._comparison.makers) - made:
            self._comparison.refuse(
                self._comparison.layer(name), f"no node makes the output {name}"
            )
        with self._comparison.blaming("output"):
            return {name: self._tensors.take(name) for name in outputs}

    def _read(self, name: str) -> Array:
        value = self._tensors.take(name)
        if name not in self._tensors.constants:
            return value
        if original := self._comparison.constants.get(name.removesuffix("/fp32")):
            stored, value = value, values_of(original)
            self._comparison.require("weight", steps_off(stored, value), self._layer)
        return widened(value)

    def _in_range(self, node: NodeProto, name: str, value: Array) -> Array:
        """A CPU computes most fp16 operators in fp32, so only this shows an overflow."""
        follows = node.op_type not in ("Cast", "QuantizeLinear") and value.dtype.kind == "f"
        if value.dtype == np.float16 or (follows and self._halves.intersection(node.input)):
            self._halves.add(name)
        value = widened(value)
        if name in self._halves:
            largest = (sizes := np.abs(value)).max(initial=0, where=sizes < HUGE)
            self._comparison.require("overflow", largest, self._layer)
        return value

    def _compared(self, name: str, value: Array) -> Array:
        """The float graph's own value, if it has this tensor."""
        comparison = self._comparison
        if name not in comparison.makers:
            return value
        expected = comparison.in_bundle_units(name, self._expected.take(name))
        comparison.require(self._quantity, relative_error(value, expected), comparison.layer(name))
        return expected

    def _evaluate(self, node: NodeProto, inputs: list[Any]) -> Sequence[Array]:
        """An int8 tensor is a float array of levels that are not rounded."""
        settings = {each.name: each.i for each in node.attribute}
        match node.op_type, inputs:
            case "Cast", [x] if settings["to"] == TensorProto.FLOAT16:
                self._halves.add(node.output[0])
                return [x.astype(np.float32)]
            case "QuantizeLinear", [x, step, zero]:
                return [self._levels(node.output[0], x, step, zero)]
            case "DequantizeLinear", [w, steps, zeros] if w.dtype.kind != "f":
                axis = settings.get("axis", 1)
                weight, self._drifts[node.output[0]] = self._weight(node, 0, w, steps, zeros, axis)
                return [weight]
            case "DequantizeLinear", [x, step, zero]:
                return [(x - zero) * step]
            case "MatMulIntegerToFloat", [x, w, step, steps, zero, zeros, bias]:
                weight, drift = self._weight(node, 1, w, steps, zeros, 1)
                (product,) = self._runner.run(node, [(x - zero) * step, weight], "MatMul")
                return [product + (bias + drift)]
            case "QLinearConv", [x, step, zero, w, steps, zeros, *grid, bias]:
                weight, drift = self._weight(node, 3, w, steps, zeros, 0)
                bias = np.float32(bias * step * steps + drift)
                (result,) = self._runner.run(node, [(x - zero) * step, weight, bias], "Conv")
                return [self._integer_result(node, result, *grid)]
            case "QLinearAdd", [x, step, zero, y, other_step, other_zero, *grid]:
                total = (x - zero) * step + (y - other_zero) * other_step
                return [self._integer_result(node, total, *grid)]
        results = self._runner.run(node, inputs)
        if node.op_type in ("Conv", "MatMul") and node.input[1] in self._drifts:
            drift = self._drifts[node.input[1]]
            return [results[0] + (drift[:, None, None] if node.op_type == "Conv" else drift)]
        return results

    def _weight(
        self, node: NodeProto, place: int, levels: Array, steps: Array, zeros: Array, axis: int
    ) -> tuple[Array, Array]:
        layer = node.input[place].rpartition("/")[0]
        stored = np.moveaxis((np.moveaxis(levels, axis, -1) - np.float32(zeros)) * steps, -1, 0)
        inputs = self._comparison.notes.inputs[layer]
        exact, drift = self._comparison.unrounded([layer], inputs, stored, steps)
        return np.moveaxis(exact, 0, axis), drift

    def _integer_result(self, node: NodeProto, value: Array, step: Array, zero: Array) -> Array:
        name = _float_name(node, node.output[0])
        if self._comparison.makers[name].op_type == "Relu" and zero == 0:  # its range does that
            value = np.maximum(value, 0)
        return self._levels(node.output[0], self._compared(name, value), step, zero)

    def _levels(self, name: str, value: Array, step: Array, zero: Array) -> Array:
        tensor = name.rpartition("/")[0]
        layer = self._comparison.layer(tensor.removesuffix("/balanced"))
        (low, high), bounds = self._comparison.notes.ranges[tensor], np.iinfo(zero.dtype)
        wanted = (high - low) / 255 if bounds.min == 0 else max(-low, high) / 127
        wanted_zero = -low / wanted if bounds.min == 0 else 0
        if not (abs(step - wanted) <= wanted / 400 + 2**-23 and abs(zero - wanted_zero) <= 0.501):
            self._comparison.refuse(
                layer,
                f"its int8 step and zero point are {step:.3g} and {zero}, but its calibrated range "
                f"gives {wanted:.3g} and {wanted_zero:.0f}",
            )
        steps = np.asarray(value / step)
        if self._photos > 1:
            self._record_range(steps, bounds.min - int(zero), bounds.max - int(zero), layer)
        return np.asarray(steps + zero)

    def _record_range(self, steps: Array, lowest: int, highest: int, layer: str) -> None:
        """An odd photo may well clip, or use little of a range. A wrong range suits no photo."""
        parts = np.array_split(steps.ravel(), self._photos)
        lost = [
            np.linalg.norm(p - p.clip(lowest, highest)) / (np.linalg.norm(p) or 1) for p in parts
        ]
        unused = max(-lowest, highest) / max(np.abs(steps).max(), 1)
        self._comparison.tally.record("clipped", min(lost), f"layer {layer}")
        self._comparison.tally.record("unused", unused, f"layer {layer}")
