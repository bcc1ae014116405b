"""fp16 graphs with every type stated, since a strongly typed TensorRT takes them as written."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gla.errors import ParityError
from gla.export.fp32_parts import restore_fp32_parts
from gla.parity.limits import LARGEST_HALF

# Inputs that the ONNX standard requires in fp32.
_FP32_INPUTS = {"Resize": (1, 2)}


def to_half(original: onnx.ModelProto, stage: str) -> onnx.ModelProto:
    """Weights and arithmetic become fp16; inputs and outputs keep their types."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    del graph.value_info[:]
    kept = {
        name
        for node in graph.node
        for index, name in enumerate(node.input)
        if index in _FP32_INPUTS.get(node.op_type, ())
    }
    for weight in graph.initializer:
        if weight.name not in kept:
            _narrow(weight, stage)

    inputs, outputs = (
        [tensor.name for tensor in side if tensor.type.tensor_type.elem_type == TensorProto.FLOAT]
        for side in (graph.input, graph.output)
    )
    inner = {name: f"{name}/fp16" for name in inputs + outputs}
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                _narrow(attribute.t, stage)
            elif attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
    for name in inputs:
        graph.node.insert(
            0, helper.make_node("Cast", [name], [inner[name]], to=TensorProto.FLOAT16)
        )
    for name in outputs:
        graph.node.append(helper.make_node("Cast", [inner[name]], [name], to=TensorProto.FLOAT))
    restore_fp32_parts(model, original)
    onnx.checker.check_model(model, full_check=True)
    return model


def _narrow(tensor: TensorProto, stage: str) -> None:
    if tensor.data_type != TensorProto.FLOAT:
        return
    values = numpy_helper.to_array(tensor)
    # Attention masks use the lowest fp32 value, or minus infinity, for "never".
    values = np.where(values <= np.finfo(np.float32).min, -LARGEST_HALF, values)
    if not (size := float(np.abs(values).max(initial=0))) <= LARGEST_HALF:
        raise ParityError(
            f"fp16 overflows in {stage}: {tensor.name} reaches {size:.3g}, past {LARGEST_HALF}; "
            "export in fp32"
        )
    tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), tensor.name))
