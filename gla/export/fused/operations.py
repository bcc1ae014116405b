"""What a fused network is made of. Each tensor is one photo's matrix [rows, channels]."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gla.export.int8.calibration import Channels, Floats


class Kind(enum.IntEnum):
    """Those before INPUT are OperationKind of kernels/cpu/network_format.h."""

    INT8_PRODUCT, FLOAT_PRODUCT, ROWWISE, ATTENTION, WINOGRAD, MAX_POOL, INPUT, CONSTANT = range(8)


class Activation(NamedTuple):
    code: int
    gate: tuple[float, float, float] = (0, 0, 0)  # p, in x * sigmoid(x * p(x * x))


NO_ACTIVATION, RELU = Activation(0), Activation(1)
TANH_GELU = Activation(2, (1.5957691, 0.07135482, 0))
ERF_GELU = Activation(2, (1.595016, 0.0740113, -0.00070303))  # a fit, within 3e-5


class Window(NamedTuple):
    """Each pair is for the height, then the width."""

    source_size: tuple[int, ...]
    result_width: int
    kernel: tuple[int, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)


class Operand(NamedTuple):
    """Some columns of an operation's result."""

    operation: "Operation"
    first: int
    columns: int


@dataclass(eq=False)
class Operation:
    """activation(weight · (normalised(source) * scales + shifts) + bias + residual)."""

    kind: Kind
    rows: int
    columns: int
    source: Operand | None = None  # attention's queries
    window: Window | None = None
    epsilon: float | None = None  # LayerNorm's, if there is one
    scales: Floats | float = 1.0
    shifts: Floats | float = 0.0
    weight: Floats | None = None  # [columns, taps, source columns]
    bias: Floats | float = 0.0
    statistics: Channels | None = None  # of what `weight` reads
    residual: Operand | None = None
    activation: Activation = NO_ACTIVATION
    keys: Operand | None = None
    values: Operand | None = None
    heads: int = 0
    score_scale: float = 1.0
    contents: Floats | None = None  # of a constant
    # For the parity gate: the graph's layers that `weight` stacks, and the tensors that the result
    # holds side by side, each with the order in which the matrix runs through its axes.
    layers: tuple[str, ...] = ()
    tensors: tuple[tuple[str, list[int]], ...] = ()

    @property
    def whole(self) -> Operand:
        return Operand(self, 0, self.columns)

    @property
    def work(self) -> int:
        """The multiply-accumulates of its weights."""
        return 0 if self.weight is None else self.weight.size * self.rows

    def reads(self) -> Iterator["Operation"]:
        operands = self.source, self.residual, self.keys, self.values
        return (operand.operation for operand in operands if operand)
