"""fp16 graphs with every type stated, since a strongly typed TensorRT takes them as written.

Modules whose name ends in `_fp32` stay in fp32. fp16 places a box only to about a quarter of a
pixel, which is enough to change what is pooled from a small one.
"""

import copy

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from gla.errors import ParityError
from gla.export.graph_index import LAYER_OPERATORS, is_in_fp32_module
from gla.parity.limits import LARGEST_HALF

FLOAT, FLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16


def to_half(original: onnx.ModelProto, file: str) -> onnx.ModelProto:
    """Weights and arithmetic become fp16; inputs and outputs keep their types."""
    graph = original.graph
    weights = {weight.name: weight for weight in graph.initializer}
    typed = onnx.shape_inference.infer_shapes(_without_weights(original)).graph
    tensors = *typed.input, *typed.value_info, *typed.output
    floats = {tensor.name for tensor in tensors if tensor.type.tensor_type.elem_type == FLOAT}
    # The ONNX standard requires a Resize's region and scales in fp32.
    floats -= {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:3]}
    inputs, outputs = ([t.name for t in s if t.name in floats] for s in (graph.input, graph.output))
    in_fp32 = _made_in_fp32(graph, floats - weights.keys())
    read_in_half = {n for node in graph.node if in_fp32.isdisjoint(node.output) for n in node.input}
    read_in_half.update(outputs)
    # Each float tensor's name in fp16, and in fp32 for those that such a module reads or makes.
    half = {name: name for name in floats} | {name: f"{name}/fp16" for name in inputs + outputs}
    full: dict[str, str] = {}

    nodes = [_cast(name, half[name], FLOAT16) for name in reversed(inputs)]
    for node in map(copy.copy, graph.node):
        if in_fp32.intersection(node.output):
            read = [name for name in dict.fromkeys(node.input) if name in half and name not in full]
            made = [name for name in node.output if name in half]
            full |= {name: f"{half[name]}/fp32" for name in read + made}
            nodes += [_cast(half[n], full[n], FLOAT) for n in read if n not in weights]
            nodes.append(_renamed(node, full))
            nodes += [_cast(full[n], half[n], FLOAT16) for n in made if n in read_in_half]
            continue
        for attribute in node.attribute:
            if attribute.t.data_type == FLOAT:
                attribute.t.CopyFrom(_narrowed(attribute.t, file))
            elif attribute.name in ("to", "dtype") and attribute.i == FLOAT:
                attribute.i = FLOAT16
        nodes.append(_renamed(node, half))
    nodes += [_cast(half[name], name, FLOAT) for name in outputs]

    model = _with_graph(original, helper.make_graph(nodes, graph.name, graph.input, graph.output))
    for name, weight in weights.items():
        if name in read_in_half or name not in full:
            model.graph.initializer.append(_narrowed(weight, file) if name in half else weight)
    for name in filter(weights.__contains__, full):
        model.graph.initializer.append(weights[name])
        model.graph.initializer[-1].name = full[name]
    onnx.checker.check_model(_without_weights(model), full_check=True)
    return model


def _made_in_fp32(graph: onnx.GraphProto, activations: set[str]) -> set[str]:
    """The results of fp32 modules, and of the nodes that an optimiser has put among theirs.

    Those have no module in their names. int8's own nodes have no names at all.
    """
    made: set[str] = set()
    for node in graph.node:
        read = activations.intersection(node.input)
        is_stray = node.name and "/" not in node.name and node.op_type not in LAYER_OPERATORS
        if is_in_fp32_module(node) or (is_stray and read and read <= made):
            made.update(filter(None, node.output))
    return made


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """They become inputs, since onnx would copy them several times just to work out types."""
    graph = model.graph
    inputs = [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in graph.initializer]
    bare = helper.make_graph(graph.node, graph.name, [*graph.input, *inputs], graph.output)
    return _with_graph(model, bare)


def _with_graph(model: onnx.ModelProto, graph: onnx.GraphProto) -> onnx.ModelProto:
    fields = {field.name: value for field, value in model.ListFields()}
    return onnx.ModelProto(**fields | {"graph": graph})


def _cast(source: str, result: str, kind: int) -> NodeProto:
    return helper.make_node("Cast", [source], [result], to=kind)


def _renamed(node: NodeProto, names: dict[str, str]) -> NodeProto:
    for side in (node.input, node.output):
        side[:] = [names.get(name, name) for name in side]
    return node


def _narrowed(tensor: TensorProto, file: str) -> TensorProto:
    values = numpy_helper.to_array(tensor)
    # Attention masks use the lowest fp32 value, or minus infinity, for "never".
    values = np.where(values <= np.finfo(np.float32).min, -LARGEST_HALF, values)
    if not (size := float(np.abs(values).max(initial=0))) <= LARGEST_HALF:
        raise ParityError(
            f"fp16 overflows in {file}: {tensor.name} reaches {size:.3g}, past {LARGEST_HALF}; "
            "export in fp32"
        )
    return numpy_helper.from_array(values.astype(np.float16), tensor.name)
