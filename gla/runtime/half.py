"""Making an fp16 graph compute in fp32, on the values that it stores."""

import numpy as np

from gla.errors import needing_extra

with needing_extra("cpu", "converting fp16 weights"):
    import onnx


def widened(graph: bytes) -> bytes:
    model = onnx.load_from_string(graph)
    del model.graph.value_info[:]
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == onnx.TensorProto.FLOAT16:
            attribute.i = onnx.TensorProto.FLOAT
    return bytes(model.SerializeToString())
