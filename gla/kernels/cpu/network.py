"""Python's handle on the fused part of an encoder."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gla.errors import BundleError, GlaError
from gla.kernels import native
from gla.kernels.cpu.decoder import instruction_sets

Matrices = Sequence[NDArray[np.float32]]
# In the order of OperationKind in network_format.h.
OPERATION_KINDS = (
    "int8 products",
    "float products",
    "LayerNorm and sums",
    "attention",
    "float convolutions",
    "pooling",
)


def input_name(number: int) -> str:
    """As an output of the graph before the network."""
    return f"fused_input_{number}"


def output_name(number: int) -> str:
    """As an input of the graph after it."""
    return f"fused_output_{number}"


def int8_peak(threads: int) -> float:
    """Multiply-accumulates a second of the int8 product's inner loop, with nothing to wait for."""
    rate = ctypes.c_double()
    native.call("gla_network_peak", threads, ctypes.byref(rate))
    return rate.value


class FusedNetwork:
    """Safe to share between threads, and across fork."""

    def __init__(self, path: Path, instruction_set: str | None = None) -> None:
        available = instruction_sets()
        choice = available.index(instruction_set) if instruction_set else 0
        self.name = f"fused-{available[choice]}"
        self._network = native.Handle("gla_network_close")
        try:
            pointer = ctypes.byref(self._network.pointer)
            native.call("gla_network_open", choice, os.fsencode(path), pointer)
        except GlaError as error:
            raise BundleError(f"{path}: {str(error).partition(': ')[2]}") from error
        self.input_shapes, self.output_shapes = self._shapes(False), self._shapes(True)

    def run(
        self, photos: Sequence[Matrices], threads: int, seconds: NDArray[np.float64] | None = None
    ) -> list[Matrices]:
        """Each photo's outputs. The first photo's time is added to `seconds` [OPERATION_KINDS]."""
        inputs = [[np.require(m, np.float32, ["C", "A"]) for m in photo] for photo in photos]
        for photo in inputs:
            if (shapes := [matrix.shape for matrix in photo]) != self.input_shapes:
                raise BundleError(f"the fused layers take {self.input_shapes}, not {shapes}")
        outputs: list[Matrices] = [
            [np.empty(shape, np.float32) for shape in self.output_shapes] for _ in photos
        ]
        native.call(
            "gla_network_run",
            self._network.pointer,
            len(photos),
            _addresses(inputs),
            _addresses(outputs),
            threads,
            None if seconds is None else seconds.ctypes,
        )
        return outputs

    def _shapes(self, of_outputs: bool) -> list[tuple[int, ...]]:
        shapes: list[tuple[int, ...]] = []
        shape, shape_of = (ctypes.c_int * 2)(), native.library().gla_network_shape
        while shape_of(self._network.pointer, of_outputs, len(shapes), shape):
            shapes.append(tuple(shape))
        return shapes


def _addresses(photos: Sequence[Matrices]) -> "ctypes.Array[ctypes.c_void_p]":
    addresses = [matrix.ctypes.data for photo in photos for matrix in photo]
    return (ctypes.c_void_p * len(addresses))(*addresses)
