"""The int8 encoder as TensorRT wants it: symmetric Q/DQ pairs in front of each int8 layer."""

import copy

import numpy as np
from onnx import NodeProto, helper

from gla.export.int8.calibration import Floats
from gla.export.int8.layers import Layer
from gla.export.int8.plan import Plan


def gpu_nodes(plan: Plan) -> list[NodeProto]:
    """In fp32, with scales that lose nothing when the graph is narrowed to fp16."""
    nodes: list[NodeProto] = []
    rounded: dict[str, str] = {}
    for node in plan.index.nodes:
        layer = plan.layer_of(node)
        if layer and layer.is_int8:
            if layer.input not in rounded:
                rounded[layer.input] = f"{layer.input}/rounded"
                nodes += _round_trip(plan, layer.input, rounded[layer.input])
            nodes += _layer_nodes(plan, layer, rounded[layer.input])
        elif layer:
            nodes += layer.float_nodes(plan.index)
        else:
            nodes.append(copy.copy(node))
            # A shortcut that is int8 too lets TensorRT fuse the sum into the convolution.
            sources = (plan.layers.get(name) for name in node.input)
            if node.op_type == "Add" and any(s and s.kernel and s.is_int8 for s in sources):
                nodes[-1].input[:] = [rounded.get(name, name) for name in node.input]
    return nodes


def _round_trip(plan: Plan, name: str, result: str) -> list[NodeProto]:
    low, high = plan.ranges[name]
    grid = [
        plan.index.add_constant(f"{name}/step", _scales(np.asarray(max(-low, high)))),
        plan.index.add_constant(f"{name}/zero", np.int8(0)),
    ]
    return [
        helper.make_node("QuantizeLinear", [name, *grid], [f"{name}/levels"]),
        helper.make_node("DequantizeLinear", [f"{name}/levels", *grid], [result]),
    ]


def _layer_nodes(plan: Plan, layer: Layer, source: str) -> list[NodeProto]:
    scales = _scales(np.abs(layer.weight).max((1, 2)))
    levels, bias = layer.rounded(scales, plan.channels[layer.input])
    parts = ("levels", levels), ("steps", scales), ("zeros", np.zeros(len(scales), np.int8))
    inputs = [plan.index.add_constant(f"{layer.output}/w_{name}", part) for name, part in parts]
    weight = f"{layer.output}/rounded_weight"
    return [
        helper.make_node("DequantizeLinear", inputs, [weight], axis=0 if layer.kernel else 1),
        *layer.standard_nodes(source, weight, plan.index.add_constant(layer.output, bias)),
    ]


def _scales(sizes: np.ndarray) -> Floats:
    """The next fp16 value up, so that none is zero and no level passes 127."""
    halves = (np.minimum(sizes / 127, 6e4)).astype(np.float16)
    return np.asarray(np.nextafter(halves, np.float16(np.inf)), np.float32)
