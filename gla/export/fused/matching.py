"""Finds what the fused kernels can run, by the graph's structure and never by its names.

Exporters spell one block in many ways, but differ mostly in how they reshape. So each tensor is
followed as a view: where each of its elements lies in an operation's result. Reshaping moves those
positions about, and an operation matches if its operands' positions form the matrices it needs.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from gla.export.fused.operations import (
    ERF_GELU,
    NO_ACTIVATION,
    RELU,
    TANH_GELU,
    Activation,
    Kind,
    Operand,
    Operation,
    Window,
)
from gla.export.fused.packing import GROUP_INPUTS, PATCH_POINTS, padded
from gla.export.graph_index import attribute, is_in_fp32_module
from gla.export.int8.calibration import Floats
from gla.export.int8.layers import Layer
from gla.export.int8.plan import Plan
from gla.export.static_graph import StaticGraph

Shape = tuple[int, ...]
_RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_SELECTING = ("Transpose", "Gather", "Slice", "Split")
_MOST_COLUMNS, _WIDEST_WINDOW = 1 << 17, 64  # as in kernels/cpu/network_file.cpp


class View(NamedTuple):
    operation: Operation
    positions: NDArray[np.int32]  # shaped as the tensor; row * columns + column

    def operand(self) -> Operand | None:
        """If the positions, a matrix, are all rows of some neighbouring columns."""
        rows, columns = self.positions.shape
        first = int(self.positions[0, 0])
        expected = _positions(self.operation)[:, first : first + columns]
        is_plain = rows == self.operation.rows and np.array_equal(self.positions, expected)
        return Operand(self.operation, first, columns) if is_plain else None


class Layout(NamedTuple):
    """How a tensor is a matrix: its columns are one axis, and its rows are all the others."""

    shape: Shape
    axis: int  # -1, or 1 in an image

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return math.prod(self.shape) // self.shape[self.axis], self.shape[self.axis]

    @property
    def order(self) -> list[int]:
        """The tensor's axes, as the matrix runs through them."""
        axes = list(range(len(self.shape)))
        axes.append(axes.pop(self.axis))
        return axes

    def to_matrix(self, tensor: np.ndarray) -> np.ndarray:
        return tensor.transpose(self.order).reshape(self.matrix_shape)

    def to_tensor(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.reshape(np.take(self.shape, self.order)).transpose(np.argsort(self.order))


class Matching:
    """An operation is made for every node that matches; those that others absorb go unused.

    The kernels run once, so whatever ONNX Runtime makes of their results cannot come back to them.
    """

    def __init__(self, plan: Plan, static: StaticGraph) -> None:
        self._plan, self._index, self._static = plan, plan.index, static
        self.operations: list[Operation] = []
        self.inputs: dict[tuple[str, Layout], Operation] = {}
        self._views: dict[str, View] = {}
        self._makers: dict[str, Operation] = {}  # of the tensors that are a whole result
        self._later: set[str] = set()  # tensors that depend on an operation
        for node in self._index.nodes:
            if static.is_fixed(node.output[0]):
                continue
            is_known = all(static.shape(n) is not None for n in (*node.input, *node.output) if n)
            if is_known and not is_in_fp32_module(node) and node.output[0] not in self._views:
                self._match(node)
            if node.output[0] in self._views or self._later.intersection(node.input):
                self._later.update(node.output)

    def result(self, name: str) -> tuple[Operand, Layout] | None:
        """Where an operation leaves the tensor `name`, if one does."""
        if view := self._views.get(name):
            for axis in (-1, 1)[: view.positions.ndim]:
                layout = Layout(view.positions.shape, axis)
                if operand := View(view.operation, layout.to_matrix(view.positions)).operand():
                    return operand, layout
        return None

    def _match(self, node: NodeProto) -> None:
        if layer := self._plan.layer_of(node):
            self._match_layer(layer)
        elif node.op_type == "MatMul":
            self._match_attention(node)
        elif node.op_type == "MaxPool":
            self._match_pooling(node)
        elif node.op_type == "LayerNormalization":
            self._match_layer_norm(node)
        elif node.op_type in ("Relu", "Gelu"):
            gelu = TANH_GELU if attribute(node, "approximate") == b"tanh" else ERF_GELU
            self._activate(node, node.input[0], RELU if node.op_type == "Relu" else gelu)
        elif node.op_type in ("Add", "Mul"):
            for varying, other in (node.input, node.input[::-1]):
                if node.output[0] not in self._views:
                    self._match_elementwise(node, varying, other)
        elif node.input and node.input[0] in self._views:
            self._match_view(node)

    def _match_view(self, node: NodeProto) -> None:
        operation, positions = self._views[node.input[0]]
        if node.op_type in _RESHAPING or _is_float_cast(node):
            moved = [positions.reshape(self._shape(node.output[0]))]
        elif node.op_type in _SELECTING and all(map(self._static.is_fixed, node.input[1:])):
            others = {name: self._static.value(name) for name in node.input[1:]}
            moved = self._static.run(node, {node.input[0]: positions, **others})
        else:
            return
        self._views |= {n: View(operation, p) for n, p in zip(node.output, moved, strict=True)}

    def _match_layer(self, layer: Layer) -> None:
        if not self._suits_the_kernels(layer):
            return
        source_shape, axis = self._shape(layer.input), layer.channel_axis
        if not (source := self._operand(layer.input, Layout(source_shape, axis))):
            return
        readers = [self._plan.layer_of(node) for node in self._index.readers[layer.input]]
        layers = [layer]
        if self._is_projection(layer):  # one product gives queries, keys and values
            layers = [other for other in readers if other and self._is_projection(other)]
        layouts = [Layout(self._shape(each.output), axis) for each in layers]
        rows = layouts[0].matrix_shape[0]
        product = Operation(
            Kind.INT8_PRODUCT if self._plan.may_be_int8(layer) else Kind.WINOGRAD,
            rows,
            sum(len(each.bias) for each in layers),
            source,
            _window(layer.node, layer.kernel, source_shape, layouts[0].shape)
            if layer.kernel
            else None,
            weight=np.concatenate([each.weight for each in layers]) if layers[1:] else layer.weight,
            bias=np.concatenate([each.bias for each in layers]),
            statistics=self._plan.channels[layer.input],
            layers=tuple(each.output for each in layers),
        )
        before = self._makers.get(layer.input)
        if before and _is_affine(before) and all(readers) and not layer.kernel:
            product.source, product.epsilon = before.source, before.epsilon
            product.scales, product.shifts = before.scales, before.shifts
        if len(layers) == 1:
            return self._add(layer.output, product, layouts[0])
        self.operations.append(product)
        ends = np.cumsum([len(each.bias) for each in layers])
        parts = np.split(_positions(product), ends[:-1], axis=1)
        for each, layout, part in zip(layers, layouts, parts, strict=True):
            self._views[each.output] = View(product, layout.to_tensor(part))
            product.tensors += ((each.output, layout.order),)

    def _suits_the_kernels(self, layer: Layer) -> bool:
        """In int8, or else by Winograd's method, which ONNX Runtime lacks."""
        outputs, taps, inputs = layer.weight.shape
        if not self._plan.may_be_int8(layer):
            is_plain = layer.kernel == (3, 3) and _steps(layer.node) == {1}
            if not (is_plain and self._plan.may_be_fused(layer)):
                return False
            taps = PATCH_POINTS
        return outputs <= _MOST_COLUMNS and _fits(layer.node, layer.kernel, inputs, taps)

    def _is_projection(self, layer: Layer) -> bool:
        """Its result is only reshaped, so it has no epilogue that a merged product would lose."""
        is_reshaped = self._index.only_reader(layer.node, *_RESHAPING)
        return bool(is_reshaped) and not layer.kernel and self._suits_the_kernels(layer)

    def _match_pooling(self, node: NodeProto) -> None:
        """Only of an operation's result, and with no window past its edge."""
        found, kernel = self.result(node.input[0]), tuple(attribute(node, "kernel_shape"))
        is_padded = any(attribute(node, "pads", ())) or attribute(node, "ceil_mode")
        if not found or found[1].axis != 1 or len(kernel) != 2 or is_padded or node.output[1:]:
            return
        layout = Layout(self._shape(node.output[0]), 1)
        window = _window(node, kernel, found[1].shape, layout.shape)
        if _fits(node, kernel, found[0].columns, math.prod(kernel)):
            pooling = Operation(Kind.MAX_POOL, *layout.matrix_shape, found[0], window)
            self._add(node.output[0], pooling, layout)
            del self._makers[node.output[0]]  # it has no epilogue

    def _match_layer_norm(self, node: NodeProto) -> None:
        layout = Layout(self._shape(node.input[0]), -1)
        scales, *shifts = (self._per_channel(name, layout) for name in node.input[1:] if name)
        is_last_axis = attribute(node, "axis", -1) in (-1, len(layout.shape) - 1)
        if not is_last_axis or len(node.output) > 1 or scales is None:
            return
        shift = shifts[0] if shifts else 0.0
        if shift is not None and (source := self._operand(node.input[0], layout)):
            epsilon = attribute(node, "epsilon", 1e-5)
            norm = replace(_copy_of(source), epsilon=epsilon, scales=scales, shifts=shift)
            self._add(node.output[0], norm, layout)

    def _match_elementwise(self, node: NodeProto, varying: str, other: str) -> None:
        found = self.result(varying)
        if not found or found[1].shape != self._shape(node.output[0]):
            return
        source, layout = found
        maker = self._open_maker(varying)
        if node.op_type == "Add":
            if not maker and self._open_maker(other) and self._shape(other) == layout.shape:
                return  # the other order puts the sum in an epilogue
            if residual := self._operand(other, layout):
                base = maker if maker and not maker.residual else _copy_of(source)
                self._add(node.output[0], replace(base, residual=residual), layout)
        elif (factors := self._per_channel(other, layout)) is not None:
            base = maker if maker and _is_affine(maker) else _copy_of(source)
            scaled = replace(base, scales=base.scales * factors, shifts=base.shifts * factors)
            self._add(node.output[0], scaled, layout)
        elif (gate := self._index.producer.get(other)) and gate.op_type == "Sigmoid":
            gated, slope = self._unscaled(gate.input[0])
            if gated == varying:  # SiLU, or CLIP's quick GELU
                self._activate(node, varying, Activation(ERF_GELU.code, (slope, 0, 0)), readers=2)

    def _activate(
        self, node: NodeProto, name: str, activation: Activation, readers: int = 1
    ) -> None:
        if found := self.result(name):
            base = self._open_maker(name, readers) or _copy_of(found[0])
            self._add(node.output[0], replace(base, activation=activation), found[1])

    def _match_attention(self, node: NodeProto) -> None:
        weights, weight_scale = self._unscaled(node.input[0])
        softmax, rank = self._index.producer.get(weights), len(self._shape(weights))
        if not softmax or softmax.op_type != "Softmax" or weight_scale != 1 or rank < 2:
            return
        scores, scale = self._unscaled(softmax.input[0])
        product = self._index.producer.get(scores)
        if attribute(softmax, "axis", -1) not in (-1, rank - 1):
            return
        if not product or product.op_type != "MatMul":
            return
        (queries, query_scale), (keys, key_scale) = map(self._unscaled, product.input)
        shape = self._shape(node.output[0])
        *leading, rows, width = shape
        count = self._shape(weights)[-1]
        parts = (
            self._heads(queries, shape),
            self._heads(keys, (*leading, width, count), is_transposed=True),
            self._heads(node.input[1], (*leading, count, width)),
        )
        if all(parts):
            heads = math.prod(leading)
            attention = Operation(Kind.ATTENTION, rows, heads * width, parts[0], heads=heads)
            attention.keys, attention.values = parts[1:]
            attention.score_scale = scale * query_scale * key_scale
            attention.tensors = ((node.output[0], [rank - 2, *range(rank - 2), rank - 1]),)
            self.operations.append(attention)
            positions = _positions(attention).reshape(rows, heads, width).swapaxes(0, 1)
            self._views[node.output[0]] = View(attention, positions.reshape(shape))

    def _heads(self, name: str, shape: Shape, is_transposed: bool = False) -> Operand | None:
        """A tensor [..., rows, width], as a matrix with its heads side by side."""

        def side_by_side(tensor: np.ndarray) -> np.ndarray:
            heads = tensor.reshape(-1, *shape[-2:])
            return np.hstack(list(heads.swapaxes(1, 2) if is_transposed else heads))

        if self._static.shape(name) != shape:
            return None
        if self._static.is_fixed(name):
            return self._constant(side_by_side(self._static.value(name)))
        view = self._views.get(name)
        return View(view.operation, side_by_side(view.positions)).operand() if view else None

    def _unscaled(self, name: str) -> tuple[str, float]:
        """The tensor that `name` is a multiple of, and the factor."""
        node = self._index.producer.get(name)
        if node and _is_float_cast(node):
            return self._unscaled(node.input[0])
        if node and node.op_type in ("Mul", "Div") and not self._static.is_fixed(name):
            for side in (1, 0) if node.op_type == "Mul" else (1,):
                fixed, other = node.input[side], node.input[1 - side]
                is_alike = self._static.shape(other) == self._static.shape(name)
                if is_alike and self._static.is_fixed(fixed) and math.prod(self._shape(fixed)) == 1:
                    source, factor = self._unscaled(other)
                    number = float(self._static.value(fixed).item())
                    return source, factor * number if node.op_type == "Mul" else factor / number
        return name, 1.0

    def _operand(self, name: str, layout: Layout) -> Operand | None:
        if self._static.is_fixed(name):
            values = np.broadcast_to(self._static.value(name), layout.shape)
            return self._constant(layout.to_matrix(values))
        if self._shape(name) != layout.shape:
            return None
        if view := self._views.get(name):
            return View(view.operation, layout.to_matrix(view.positions)).operand()
        if name in self._later:
            return None
        if (name, layout) not in self.inputs:
            self.inputs[name, layout] = Operation(Kind.INPUT, *layout.matrix_shape)
            self.operations.append(self.inputs[name, layout])
        return self.inputs[name, layout].whole

    def _constant(self, matrix: Floats) -> Operand:
        rows, columns = matrix.shape
        self.operations.append(Operation(Kind.CONSTANT, rows, columns, contents=matrix))
        return self.operations[-1].whole

    def _per_channel(self, name: str, layout: Layout) -> Floats | None:
        if not self._static.is_fixed(name):
            return None
        matrix = layout.to_matrix(np.broadcast_to(self._static.value(name), layout.shape))
        return matrix[0] if (matrix == matrix[0]).all() else None

    def _open_maker(self, name: str, readers: int = 1) -> Operation | None:
        """The operation that makes `name`, if its epilogue can take in the node that reads it."""
        maker = self._makers.get(name)
        nodes = [n for n in self._index.readers[name] if not self._static.is_fixed(n.output[0])]
        is_private = len(nodes) == readers and name not in self._index.outputs
        return maker if maker and is_private and maker.activation == NO_ACTIVATION else None

    def _add(self, name: str, operation: Operation, layout: Layout) -> None:
        operation.tensors = ((name, layout.order),)
        self.operations.append(operation)
        self._makers[name] = operation
        self._views[name] = View(operation, layout.to_tensor(_positions(operation)))

    def _shape(self, name: str) -> Shape:
        return self._static.shape(name) or ()


def _positions(operation: Operation) -> NDArray[np.int32]:
    return _counting(operation.rows * operation.columns).reshape(operation.rows, -1)


@functools.lru_cache(8)  # one for each tensor would take as much memory as the weights
def _counting(count: int) -> NDArray[np.int32]:
    return np.arange(count, dtype=np.int32)


def _copy_of(source: Operand) -> Operation:
    return Operation(Kind.ROWWISE, source.operation.rows, source.columns, source)


def _is_affine(operation: Operation) -> bool:
    """But for a LayerNorm before that."""
    is_plain = not operation.residual and operation.activation == NO_ACTIVATION
    return operation.kind == Kind.ROWWISE and is_plain


def _is_float_cast(node: NodeProto) -> bool:
    return node.op_type == "Cast" and attribute(node, "to") == TensorProto.FLOAT


def _steps(node: NodeProto) -> set[int]:
    return {1, *attribute(node, "strides", ()), *attribute(node, "dilations", ())}


def _fits(node: NodeProto, kernel: Shape, inputs: int, taps: int) -> bool:
    return (
        attribute(node, "auto_pad", b"NOTSET") == b"NOTSET"
        and taps * padded(inputs, GROUP_INPUTS) <= _MOST_COLUMNS
        and max((*kernel, *_steps(node))) <= _WIDEST_WINDOW
    )


def _window(node: NodeProto, kernel: Shape, source: Shape, result: Shape) -> Window:
    strides, dilations = (attribute(node, name, (1, 1)) for name in ("strides", "dilations"))
    padding = attribute(node, "pads", (0, 0))[:2]
    return Window(source[2:], result[3], kernel, *map(tuple, (strides, dilations, padding)))
