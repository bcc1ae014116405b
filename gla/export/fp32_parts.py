"""The parts of an fp16 graph that stay in fp32: modules whose name ends in `_fp32`.

fp16 places a box only to about a quarter of a pixel, which is enough to change what is pooled
from a small one.
"""

import onnx
from onnx import TensorProto, helper

from gla.export.graph_index import is_in_fp32_module


def restore_fp32_parts(half: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Undo the narrowing of those modules' nodes in `half`, with casts where the types meet."""
    originals = {n.name: n for n in original.graph.node if is_in_fp32_module(n)}
    if not originals:
        return
    graph = half.graph
    narrowed = half_tensors(half)
    weights = {weight.name: weight for weight in original.graph.initializer}
    read_outside = {name for n in graph.node if n.name not in originals for name in n.input}

    nodes, widened = [], set()
    for node in graph.node:
        if node.name not in originals:
            nodes.append(node)
            continue
        for name in dict.fromkeys(n for n in node.input if n in narrowed and n not in widened):
            if name in weights:
                graph.initializer.append(weights[name])
                graph.initializer[-1].name = _wide(name)
            else:
                nodes.append(helper.make_node("Cast", [name], [_wide(name)], to=TensorProto.FLOAT))
            widened.add(name)
        nodes.append(node)
        for name in (n for n in node.output if n in narrowed):
            widened.add(name)
            if name in read_outside:
                nodes.append(
                    helper.make_node("Cast", [_wide(name)], [name], to=TensorProto.FLOAT16)
                )
        for names in (node.input, node.output):
            names[:] = [_wide(name) if name in narrowed else name for name in names]
        del node.attribute[:]
        node.attribute.extend(originals[node.name].attribute)
    del graph.node[:]
    graph.node.extend(nodes)

    for index in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[index].name) in widened and name not in read_outside:
            del graph.initializer[index]


def _wide(name: str) -> str:
    return f"{name}/fp32"


def half_tensors(model: onnx.ModelProto) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {tensor.name: tensor.type.tensor_type.elem_type for tensor in graph.value_info}
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    return {name for name, kind in types.items() if kind == TensorProto.FLOAT16}
