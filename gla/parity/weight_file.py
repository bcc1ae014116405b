"""Reading and writing a graph's weights one at a time, so that a build needs little memory."""

import io
import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, external_data_helper, numpy_helper


def set_aside(tensor: TensorProto, values: NDArray[np.float32], file: IO[bytes]) -> None:
    """`tensor` can be read while `file` is open."""
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=f"/dev/fd/{file.fileno()}")
    tensor.external_data.add(key="offset", value=str(file.seek(0, io.SEEK_END)))
    file.write(np.ascontiguousarray(values).data)
    file.flush()


def values_of(tensor: TensorProto) -> NDArray[Any]:
    if not external_data_helper.uses_external_data(tensor):
        return numpy_helper.to_array(tensor)
    location, offset = (entry.value for entry in tensor.external_data)
    with open(location, "rb") as file:
        file.seek(int(offset))
        return np.fromfile(file, np.float32, math.prod(tensor.dims)).reshape(tensor.dims)


def with_values(tensor: TensorProto) -> TensorProto:
    """`tensor`, or a copy that holds its values if they were set aside."""
    is_aside = external_data_helper.uses_external_data(tensor)
    return numpy_helper.from_array(values_of(tensor), tensor.name) if is_aside else tensor


def save_in_pieces(model: ModelProto, path: Path) -> None:
    """Like onnx.save, without its two copies of all weights. It takes them out of `model`."""
    weights = list(model.graph.initializer)
    del model.graph.initializer[:]
    with path.open("wb") as file:  # protobuf reads messages that follow each other as one
        file.write(model.SerializeToString())
        for weight in weights:
            file.write(ModelProto(graph=GraphProto(initializer=[weight])).SerializeToString())
