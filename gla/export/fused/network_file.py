"""Writes the file that kernels/cpu/network_format.h describes."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from gla.export.fused.operations import Kind, Operand, Operation, Window
from gla.export.fused.packing import COLUMN_PADDING, Packed, pack, padded
from gla.export.int8.calibration import Floats

_MAGIC, _VERSION = b"glafused", 1
_HEADER, _MATRIX = struct.Struct("<8s5i"), struct.Struct("<5i")
_OPERATION = struct.Struct("<i25i if 11i if 15i f i3f")
_LINE = 64


class _Matrix(NamedTuple):
    is_constant: bool = False
    offset: int = 0
    rows: int = 0
    columns: int = 0
    stride: int = 0


def write_network(
    path: Path, operations: Sequence[Operation], outputs: Sequence[Operand]
) -> dict[Operation, Floats | None]:
    """Each operation comes after those that it reads. The inputs are numbered in that order.

    Returns those that the kernels run, each with its `Packed.inputs`.
    """
    places, workspace_floats = _allocate(operations, outputs)
    inputs = [operation.whole for operation in operations if operation.kind == Kind.INPUT]
    steps = [operation for operation in operations if operation.kind < Kind.INPUT]

    def place_of(operand: Operand | None) -> _Matrix:
        if not operand:
            return _Matrix()
        whole = places[operand.operation]
        return whole._replace(offset=whole.offset + operand.first, columns=operand.columns)

    with path.open("wb") as file:
        ends = [*inputs, *outputs]
        file.seek(_HEADER.size + _MATRIX.size * len(ends) + _OPERATION.size * len(steps))
        for operation in operations:
            if operation.contents is not None:
                # Whole vectors are read, so rows are padded.
                rows = np.pad(
                    operation.contents, [(0, 0), (0, -operation.columns % COLUMN_PADDING)]
                )
                places[operation] = _append(file, rows.astype(np.float32))
        records, written = [], {}
        for step in steps:
            packed = Packed(np.empty(0, np.float32)) if step.heads else pack(step)
            constants = [_append(file, part) for part in packed[:3]]
            operands = map(
                place_of, (step.whole, step.source, step.residual, step.keys, step.values)
            )
            records.append(_record(step, list(operands), constants, packed.longest_half))
            written[step] = packed.inputs
        file.seek(0)
        counts = len(inputs), len(outputs), len(steps)
        file.write(_HEADER.pack(_MAGIC, _VERSION, workspace_floats, *counts))
        file.writelines([*(_MATRIX.pack(*place_of(end)) for end in ends), *records])
    return written


def _record(
    step: Operation, operands: list[_Matrix], constants: list[_Matrix], longest_half: float
) -> bytes:
    window = step.window or Window((step.rows, 1), 1)
    return _OPERATION.pack(
        step.kind,
        *np.ravel(operands),
        step.heads,
        step.score_scale,
        *np.hstack(window),
        step.epsilon is not None,
        step.epsilon or 0,
        *np.ravel(constants),
        longest_half,
        step.activation.code,
        *step.activation.gate,
    )


def _append(file: BinaryIO, matrix: np.ndarray | None) -> _Matrix:
    if matrix is None or not matrix.size:
        return _Matrix()
    start = file.seek(padded(file.tell(), _LINE))
    file.write(np.ascontiguousarray(matrix).data)
    rows, columns = matrix.shape
    return _Matrix(True, start // matrix.itemsize, rows, columns, columns)


def _allocate(
    operations: Sequence[Operation], outputs: Sequence[Operand]
) -> tuple[dict[Operation, _Matrix], int]:
    """Each result's place in the workspace, and its size. Reused places stay in the cache."""
    last_reader = {read: operation for operation in operations for read in operation.reads()}
    kept = {output.operation for output in outputs}
    places: dict[Operation, _Matrix] = {}
    live: dict[Operation, range] = {}
    size = 0
    # The inputs are all written before the first operation runs.
    for operation in sorted(operations, key=lambda each: each.kind != Kind.INPUT):
        if operation.kind == Kind.CONSTANT:
            continue
        stride = padded(operation.columns, COLUMN_PADDING)
        stride += 16 * (stride % 256 == 0)  # or a tile's rows would share the cache's sets
        floats = operation.rows * stride + COLUMN_PADDING  # a last vector may be read past the end
        reads = list(operation.reads())
        dying = {r for r in reads if last_reader[r] is operation and r in live and r not in kept}
        added = operation.residual.operation if operation.residual else None
        is_whole = added is not None and operation.residual == added.whole
        if added in dying and is_whole and reads.count(added) == 1:
            start = live[added].start  # the sum is made in place
        else:
            start = 0
            for taken in sorted(live.values(), key=lambda span: span.start):
                if start + floats > taken.start:
                    start = max(start, taken.stop)
        live = {read: span for read, span in live.items() if read not in dying}
        live[operation] = range(start, start + floats)
        places[operation] = _Matrix(False, start, operation.rows, operation.columns, stride)
        size = max(size, start + floats)
    return places, size
