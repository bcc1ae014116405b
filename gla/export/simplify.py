"""Exact rewrites of the encoder's graph that ONNX's own optimisers leave undone."""

import numpy as np
import onnx
from onnx import NodeProto

from gla.export.graph_index import LAYER_OPERATORS, GraphIndex, is_in_fp32_module
from gla.export.static_graph import StaticGraph


def simplify(model: onnx.ModelProto, *, for_fp16: bool = False) -> onnx.ModelProto:
    index = GraphIndex(model)
    _fold_per_batch_constants(index)
    _scale_queries(index)
    if for_fp16:
        _copy_shared_weights(index)
    # Rounded to fp16 after its batch norms are folded, DETR misses the limits.
    for node in () if for_fp16 else index.nodes:
        if node.op_type == "Conv":
            _fold_into_convolution(index, node)
        elif node.op_type == "MatMul" and index.is_constant(node.input[1]):
            _fold_layer_scale(index, node)
    return index.build(index.nodes, keep_aside=True)


def _fold_per_batch_constants(index: GraphIndex) -> None:
    """Masks and position embeddings are traced as functions of the batch size, not as constants."""
    one, two = StaticGraph(index, 1), StaticGraph(index, 2)
    stored: dict[str, str] = {}
    for node in index.nodes:
        is_fixed = [one.is_fixed(name) and two.is_fixed(name) for name in node.input]
        if node.op_type != "Add" or sum(is_fixed) != 1:
            continue
        side = is_fixed.index(True)
        fixed, varying = node.input[side], node.input[1 - side]
        sets_the_shape = all(
            static.shape(varying) and static.shape(varying) == static.shape(node.output[0])
            for static in (one, two)
        )
        if index.is_constant(fixed) or not sets_the_shape:
            continue
        value = one.value(fixed)
        if value.shape[:1] != (1,) or not np.array_equal(two.value(fixed), [*value, *value]):
            continue
        if value.any() or node.output[0] in index.outputs:
            if fixed not in stored:
                stored[fixed] = index.add_constant(f"{fixed}/fixed", value)
            node.input[side] = stored[fixed]
            continue
        for reader in index.readers[node.output[0]]:
            reader.input[:] = [varying if n == node.output[0] else n for n in reader.input]
        del node.output[:]
    index.reindex()


def _scale_queries(index: GraphIndex) -> None:
    """(Q K) * s is (Q * s) K, the form of attention that TensorRT fuses."""
    for place, product in enumerate(index.nodes):
        if product.op_type != "MatMul" or any(map(index.is_constant, product.input)):
            continue
        scaling = index.only_reader(product, "Mul", "Div")
        if not scaling or not index.only_reader(scaling, "Softmax", "Add"):
            continue
        if scaling.input[0] != product.output[0] and scaling.op_type == "Div":
            continue
        if (scale := index.constant_operand(scaling)) is None or scale.ndim:
            continue
        queries = f"{product.output[0]}/queries"
        scaling.input[:] = [
            product.input[0] if n == product.output[0] else n for n in scaling.input
        ]
        product.input[0], product.output[0], scaling.output[0] = queries, scaling.output[0], queries
        # The two change places.
        index.nodes[next(i for i, n in enumerate(index.nodes) if n is scaling)] = product
        index.nodes[place] = scaling
        index.reindex()


def _copy_shared_weights(index: GraphIndex) -> None:
    """On a CPU, ONNX Runtime converts an fp16 weight that two layers read again in every run."""
    for name in list(index.constants):
        layers = [node for node in index.readers[name] if node.op_type in LAYER_OPERATORS]
        for layer in [node for node in layers if not is_in_fp32_module(node)][1:]:
            own = index.add_constant(name, index.constant(name))
            layer.input[:] = [own if source == name else source for source in layer.input]


def _fold_into_convolution(index: GraphIndex, convolution: NodeProto) -> None:
    """A frozen batch norm is traced as a product and a sum."""
    if not all(map(index.is_constant, convolution.input[1:])):
        return
    weight = index.constant(convolution.input[1])
    channels = len(weight)
    has_bias = len(convolution.input) > 2
    bias = index.constant(convolution.input[2]) if has_bias else np.zeros(channels, weight.dtype)
    per_channel = (1, channels) + (1,) * (weight.ndim - 2)
    is_changed = False
    while reader := index.only_reader(convolution, "Mul", "Add"):
        operand = index.constant_operand(reader)
        if operand is None or operand.shape not in (per_channel, per_channel[1:]):
            break
        if reader.op_type == "Mul":
            weight, bias = (
                weight * operand.reshape(channels, *per_channel[2:], 1),
                bias * operand.ravel(),
            )
        else:
            bias = bias + operand.ravel()
        index.absorb(convolution, reader)
        is_changed = True
    if is_changed:
        name = convolution.input[1]
        convolution.input[1:] = index.add_constant(name, weight), index.add_constant(name, bias)


def _fold_layer_scale(index: GraphIndex, product: NodeProto) -> None:
    """(x W + b) * s, with one s for each output, is x (W s) + b s."""
    if not (biased := index.bias_addition(product)):
        return
    addition, bias = biased
    scaling = index.only_reader(addition, "Mul")
    scale = index.constant_operand(scaling) if scaling else None
    if not scaling or scale is None or scale.shape != bias.shape:
        return
    weight = index.constant(product.input[1])
    name = product.input[1]
    product.input[1] = index.add_constant(name, weight * scale)
    addition.input[:] = product.output[0], index.add_constant(name, bias * scale)
    index.absorb(addition, scaling)
