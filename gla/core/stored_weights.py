"""A checkpoint's tensors, which are stored compactly and read as fp32 without torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

SCALES = ".scales"  # the ending of an int8 matrix's scale for each row
# An output layer that is tied to the embedding is stored as its other factor.
EMBEDDING, OUTPUT, PROJECTION = "embed.weight", "output.weight", "output.projection"


def read_weights(path: Path) -> dict[str, NDArray[Any]]:
    return expanded(load(path.read_bytes()))


def expanded(stored: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    weights = {
        name: tensor.astype(np.float32) if tensor.dtype.kind == "f" else tensor
        for name, tensor in stored.items()
    }
    for name in [name.removesuffix(SCALES) for name in weights if name.endswith(SCALES)]:
        weights[name] = weights[name] * weights.pop(name + SCALES)
    if PROJECTION in weights:
        # In float64 the order of the sum, which differs between machines, all but never shows.
        product = weights[EMBEDDING].astype(np.float64) @ weights.pop(PROJECTION)
        weights[OUTPUT] = product.astype(np.float32)
    return weights


def as_int8(name: str, matrix: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    scales = np.maximum(np.abs(matrix).max(1, keepdims=True), np.float32(1e-30)) / np.float32(127)
    return {name: np.rint(matrix / scales).astype(np.int8), name + SCALES: scales}
