"""fp32 weights that wait in a scratch file, so that a graph's layers are read one at a time."""

import io
import math
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, external_data_helper, numpy_helper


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
