"""Looking into a saved ONNX graph."""

import onnx


def dequantised_types(path):
    """The integer types in which the graph stores, or makes, the weights and biases of layers."""
    graph = onnx.load(path).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Cast":
            types[node.output[0]] = onnx.helper.get_node_attr_value(node, "to")
    sources = (node.input[0] for node in graph.node if node.op_type == "DequantizeLinear")
    return {onnx.helper.tensor_dtype_to_np_dtype(types[s]).name for s in sources if s in types}
