"""The fused file, read as kernels/cpu/network_format.h describes it, one operation at a time.

The real kernels run each operation on the float graph's own input. A float operation must give the
float graph's result. An int8 product must match numpy with the same rounding, and numpy without
that rounding must give the float graph's result.
"""

import itertools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gla.kernels.cpu.network import FusedNetwork
from gla.parity.layers.comparison import Comparison, relative_error
from gla.parity.layers.evaluation import Array, FloatRun

_OPERANDS = ("source", "residual", "keys", "values")
_COUNTS = ("version", "workspace_floats", "inputs", "outputs", "operations")
HEADER = np.dtype([("magic", "S8"), *((name, "<i4") for name in _COUNTS)])
MATRIX = np.dtype([(n, "<i4") for n in ("is_constant", "offset", "rows", "columns", "stride")])
OPERATION = np.dtype(
    [
        ("kind", "<i4"),
        *((name, MATRIX) for name in ("result", *_OPERANDS)),
        *(("heads", "<i4"), ("score_scale", "<f4")),
        *(("source_size", "<i4", 2), ("result_width", "<i4")),
        *((name, "<i4", 2) for name in ("kernel", "strides", "dilations", "padding")),
        *(("normalises", "<i4"), ("epsilon", "<f4")),
        *((name, MATRIX) for name in ("input_affine", "weights", "output_affine")),
        *(("longest_half", "<f4"), ("activation", "<i4"), ("gate", "<f4", 3)),
    ]
)
_INT8_PRODUCT, _RELU, _GATED = 0, 1, 2


class FusedFile:
    def __init__(self, data: Array) -> None:
        """`data` is the file's bytes, which all parts are views of."""
        self.data, self.header = data, np.ndarray(1, HEADER, data)
        inputs, outputs, operations = (int(self.header[name][0]) for name in _COUNTS[2:])
        ends = np.ndarray(inputs + outputs, MATRIX, data, HEADER.itemsize)
        self.inputs, self.outputs = ends[:inputs], ends[inputs:]
        self.operations = np.ndarray(operations, OPERATION, data, HEADER.itemsize + ends.nbytes)

    def view(self, matrix: Any, workspace: Array | None = None, columns: int = 0) -> Array:
        is_constant, offset, rows, own_columns, stride = matrix.item()
        memory = self.data if is_constant else workspace
        return np.ndarray(
            (rows, columns or own_columns), "<f4", memory, 4 * offset, (4 * stride, 4)
        )


def check_fused(
    path: Path,
    comparison: Comparison,
    photos: Sequence[tuple[Sequence[Array], FloatRun]],
    threads: int,
) -> list[list[Array]]:
    """Each photo's outputs, from its inputs."""
    with comparison.blaming("input"):
        file = FusedFile(np.fromfile(path, np.uint8))
        size = file.header["workspace_floats"][0]
        runs = [(np.full(size, np.nan, np.float32), expected) for _, expected in photos]
        for (inputs, _), (workspace, _) in zip(photos, runs, strict=True):
            for matrix, values in zip(file.inputs, inputs, strict=True):
                file.view(matrix, workspace)[:] = values
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder) / path.name)
        for operation, notes in itertools.zip_longest(file.operations, comparison.notes.operations):
            if notes is None:
                comparison.refuse("output", "more operations follow it than the export wrote")
            tensors = [*notes["layers"], notes["tensors"][-1][0]]
            layer = " to ".join(dict.fromkeys(map(comparison.layer, (tensors[0], tensors[-1]))))
            if operation is None:
                comparison.refuse(layer, "its operation is missing")
            with comparison.blaming(layer):
                step = _Step(file, operation, copy, comparison, notes, layer)
                for workspace, expected in runs:
                    step.check(workspace, expected, threads)
    with comparison.blaming("output"):
        return [[file.view(end, workspace).copy() for end in file.outputs] for workspace, _ in runs]


class _Step:
    def __init__(
        self,
        file: FusedFile,
        operation: Any,
        copy: Path,
        comparison: Comparison,
        notes: Mapping[str, Any],
        layer: str,
    ) -> None:
        self._file, self._operation, self._comparison = file, operation, comparison
        self._tensors, self._layer = notes["tensors"], layer
        operands = (operation[name] for name in _OPERANDS)
        self._inputs = [each for each in operands if each["rows"] and not each["is_constant"]]
        header = file.header.copy()
        header["inputs"], header["outputs"], header["operations"] = len(self._inputs), 1, 1
        with copy.open("r+b") as alone:  # a network of this one operation, with the same constants
            parts = header, *self._inputs, operation["result"], operation
            alone.writelines(part.tobytes() for part in parts)
        self._network = FusedNetwork(copy)
        if operation["kind"] == _INT8_PRODUCT:
            outputs, channels = operation["result"]["columns"], operation["source"]["columns"]
            steps, self._bias = file.view(operation["output_affine"])[:, :outputs]
            levels = self._levels().reshape(-1, operation["kernel"].prod(), -(-channels // 64) * 64)
            self._stored = levels[:outputs, :, :channels] * steps[:, None, None]
            stored = self._stored.swapaxes(1, 2)  # [outputs, channels, taps]
            exact, self._drift = comparison.unrounded(
                notes["layers"], notes["inputs"], stored, steps
            )
            self._exact = exact.swapaxes(1, 2)

    def check(self, workspace: Array, float_run: FloatRun, threads: int) -> None:
        file, operation, comparison = self._file, self._operation, self._comparison
        inputs = [file.view(matrix, workspace) for matrix in self._inputs]
        ((found,),) = self._network.run([inputs], threads)
        has_residual = operation["residual"]["rows"]
        residual = file.view(operation["residual"], workspace) if has_residual else None
        if operation["kind"] == _INT8_PRODUCT:
            found = self._without_rounding(
                found, file.view(operation["source"], workspace), residual
            )
        if all(name in comparison.makers for name, _ in self._tensors):
            parts = (
                comparison.in_bundle_units(name, float_run.take(name)).transpose(order)
                for name, order in self._tensors
            )
            expected = np.hstack([part.reshape(len(found), -1) for part in parts])
            comparison.require("layer", relative_error(found, expected, residual), self._layer)
            found = expected
        # The kernels write whole vectors, which must land on nothing that is still needed.
        file.view(operation["result"], workspace, -(-found.shape[1] // 32) * 32)[:] = np.nan
        file.view(operation["result"], workspace)[:] = found

    def _levels(self) -> Array:
        """[padded outputs, padded depth]. Each instruction set reads other parts of a panel."""
        words = self._file.view(self._operation["weights"]).view("<i4")
        totals, groups = words[:, :16], words[:, 16:].reshape(len(words), -1, 17, 16)
        quads = groups[:, :, 1:].view(np.int8).reshape(len(words), -1, 16, 16, 4)
        # From [panel, group, step, column, byte] to [panel, column, group, half, byte, step].
        levels = quads.transpose(0, 3, 1, 4, 2).astype(np.float32, order="C")
        levels = levels.reshape(len(words), 16, -1, 2, 2, 16)
        halves = -128 * levels.sum((4, 5)).astype(np.int64)
        pairs = groups[:, :, 0].view("<i2").reshape(len(words), -1, 16, 2).swapaxes(1, 2)
        if (halves.sum((2, 3)) != totals).any() or (halves.astype(np.int16) != pairs).any():
            self._comparison.refuse(self._layer, "its zero-point sums are not those of its weights")
        longest = max(1, np.sqrt(np.einsum("pcghbs,pcghbs->pcgh", levels, levels).max()))
        room = (self._operation["longest_half"] + 32**0.5 / 2) * longest / 32767
        if not 0.999 < room <= 1 or np.abs(levels[..., 0, :] + levels[..., 1, :]).max() > 128:
            self._comparison.refuse(self._layer, "its 16-bit sums can overflow, or waste range")
        return levels

    def _without_rounding(self, found: Array, source: Array, residual: Array | None) -> Array:
        """The exact result, if the kernel's, `found`, is right for the rounded values."""
        prepared = self._prepared(source)  # [rows, taps, channels]
        padded = np.pad(prepared, [(0, 0), (0, 0), (0, -prepared.shape[2] % 32)])
        lengths = np.linalg.norm(padded.reshape(len(padded), -1, 32), axis=2).max(1)
        steps = np.maximum(
            lengths / self._operation["longest_half"], np.abs(padded).max((1, 2)) / 127
        )
        steps = np.maximum(steps, 1e-15)[:, None]
        levels = prepared / steps[..., None]

        def product(inputs: Array, weights: Array) -> Array:
            return np.tensordot(inputs, weights, ([1, 2], [1, 2]))

        rounded = product(np.rint(levels), self._stored) * steps + self._bias
        # An input that lies between two levels may go to either. No activation is steeper than 1.2.
        is_between = np.abs(levels - np.rint(levels)) > 0.4995
        leeway = 1.2 * steps * product(is_between.astype(np.float32), np.abs(self._stored))
        rounded = self._finished(rounded, residual)
        error = relative_error(found - (found - rounded).clip(-leeway, leeway), rounded, residual)
        self._comparison.require("kernel", error, self._layer)
        return self._finished(product(prepared, self._exact) + self._bias + self._drift, residual)

    def _prepared(self, source: Array) -> Array:
        operation = self._operation
        places = np.divmod(np.arange(operation["result"]["rows"]), operation["result_width"])
        taps = np.indices(operation["kernel"]).reshape(2, -1)
        y, x = (  # each [rows, taps]
            places[axis][:, None] * operation["strides"][axis]
            + taps[axis] * operation["dilations"][axis]
            - operation["padding"][axis]
            for axis in (0, 1)
        )
        height, width = operation["source_size"]
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        if operation["normalises"]:
            variances = source.var(1, keepdims=True) + operation["epsilon"]
            source = (source - source.mean(1, keepdims=True)) / np.sqrt(variances)
        with_zeros = np.pad(source, [(0, 1), (0, 0)])
        scales, shifts = self._file.view(operation["input_affine"])[:, : source.shape[1]]
        return np.asarray((with_zeros * scales + shifts)[np.where(is_inside, y * width + x, -1)])

    def _finished(self, x: Array, residual: Array | None) -> Array:
        x = x if residual is None else x + residual
        if self._operation["activation"] == _GATED:
            slopes = np.polyval(self._operation["gate"][::-1], np.minimum(x * x, 50))
            return np.asarray(x / (1 + np.exp(-x * slopes)))
        return np.maximum(x, 0) if self._operation["activation"] == _RELU else x
