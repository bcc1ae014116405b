"""What an int8 export claims to have done, stored in its graphs' metadata.

No claim is trusted. The notes only say which tensors to compare and in what units, so a wrong
note fails the check as a wrong weight does.
"""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_KEY = "gla.rounding"


@dataclass(kw_only=True)
class Notes:
    """A layer is known by the name of its result in the float graph."""

    # What SmoothQuant divided a tensor by, shaped to broadcast against it.
    factors: dict[str, Floats] = field(default_factory=dict)
    ranges: dict[str, Any] = field(default_factory=dict)  # a tensor's lowest and highest in int8
    # For each int8 layer [2, inputs]: what its input was divided by, and that input's means.
    inputs: dict[str, Floats] = field(default_factory=dict)
    # For each fused operation: "tensors", the results side by side, each with the order in which
    # the matrix runs through its axes; its "layers"; and "inputs", if it is in int8.
    operations: list[dict[str, Any]] = field(default_factory=list)

    def attach(self, model: onnx.ModelProto) -> onnx.ModelProto:
        model.metadata_props.add(key=_KEY, value=json.dumps(vars(self), default=_encoded))
        return model

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "Notes":
        saved = next((note.value for note in model.metadata_props if note.key == _KEY), "{}")
        return cls(**json.loads(saved, object_hook=_decoded))


def _encoded(values: Floats) -> dict[str, Any]:
    return {"shape": values.shape, "<f4": base64.b64encode(values.astype("<f4").tobytes()).decode()}


def _decoded(saved: dict[str, Any]) -> Any:
    if "<f4" not in saved:
        return saved
    return np.frombuffer(base64.b64decode(saved["<f4"]), "<f4").reshape(saved["shape"])
