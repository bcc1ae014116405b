"""A product's weights, quantised and laid out as kernels/cpu/network_format.h says.

Without VNNI, x86 multiplies bytes into 16-bit sums, and widening those costs as much again. The
kernels therefore add 32 products before they widen. By the Cauchy-Schwarz inequality that cannot
overflow while the 32 weights' length, times the 32 inputs' length, is at most 32767.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gla.export.fused.operations import NO_ACTIVATION, Kind, Operation
from gla.export.int8.calibration import Channels, Floats

PANEL_COLUMNS, COLUMN_PADDING, GROUP_INPUTS, GROUP_STEPS, ZERO_POINT = 16, 32, 64, 16, 128
PATCH_POINTS = 36
_LONGEST_WEIGHTS = 178  # about the root of 32767, which shares the noise equally
_ROUNDING_LENGTH = 32**0.5 / 2  # the most that rounding adds to the length of 32 values
_COLUMNS_AT_ONCE = 128  # so that each pass finds them in the cache
# Three taps to the six points of F(4, 3): at 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016).
_WINOGRAD_TAPS = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)


class Packed(NamedTuple):
    input_affine: Floats  # [2, padded source columns]
    weights: NDArray[np.int32] | Floats | None = None  # [panels, words]
    output_affine: Floats | None = None  # [2, padded columns]
    longest_half: float = 1.0
    inputs: Floats | None = None  # [2, source columns] int8's divisors, and the means after them


def padded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def pack(operation: Operation) -> Packed:
    assert operation.source
    channels, weight = operation.source.columns, operation.weight
    if weight is None or operation.kind != Kind.INT8_PRODUCT:
        affine = _affine(operation.scales, operation.shifts, channels, GROUP_INPUTS)
        if weight is None:
            return Packed(affine)
        if operation.kind == Kind.WINOGRAD:
            weight = np.asarray(np.kron(_WINOGRAD_TAPS, _WINOGRAD_TAPS) @ weight, np.float32)
        columns = _as_columns(weight, np.ones(channels, np.float32))
        panels = columns.reshape(len(columns), -1, PANEL_COLUMNS).swapaxes(0, 1)
        output_affine = _affine(1.0, operation.bias, len(weight), COLUMN_PADDING)
        return Packed(affine, panels.reshape(len(panels), -1), output_affine)

    statistics = operation.statistics
    assert statistics
    # The zeros that an activation leaves are exact in int8, and worth more than a centred range.
    is_centred = operation.source.operation.activation == NO_ACTIVATION
    centres = statistics.means * is_centred
    divisors = _divisors(weight, statistics._replace(means=statistics.means - centres))
    rest = _affine((statistics.means - centres) / divisors, 0.0, channels, GROUP_INPUTS)[0]
    means = np.tile(rest, weight.shape[1])

    parts, scales, drifts, longest = [], [], [], 1.0
    for first in range(0, len(weight), _COLUMNS_AT_ONCE):
        columns = _as_columns(weight[first : first + _COLUMNS_AT_ONCE], divisors)
        levels, scale = quantise(columns)
        parts.append(_int8_panels(levels))
        scales.append(scale)
        drifts.append(means @ levels * scale - means @ columns)  # the rounding's mean effect
        longest = max(longest, float(_half_lengths(levels).max()))
    count = len(weight)
    bias = operation.bias + np.einsum("oti,i->o", weight, centres) - np.concatenate(drifts)[:count]
    shifts = (operation.shifts - centres) / divisors
    return Packed(
        _affine(operation.scales / divisors, shifts, channels, GROUP_INPUTS),
        np.concatenate(parts),
        _affine(np.concatenate(scales)[:count], bias, count, COLUMN_PADDING),
        32767 / longest - _ROUNDING_LENGTH - 0.01,  # the last allows for floats' own rounding
        np.stack([divisors, rest[:channels]]),
    )


def quantise(columns: Floats) -> tuple[Floats, Floats]:
    """Whole levels [depth, columns], and each column's scale."""
    pairs = columns.reshape(-1, 2, GROUP_STEPS, columns.shape[1])
    # Two products meet first, in a sum that saturates: their levels may add up to 128.
    heaviest = np.abs(pairs[:, 0] + pairs[:, 1]).max((0, 1))
    heaviest = np.maximum(heaviest, np.maximum(columns.max(0), -columns.min(0)))
    scales = np.maximum(heaviest / 127, _half_lengths(columns).max(0) / _LONGEST_WEIGHTS) + 1e-20
    levels = columns / scales
    return np.rint(levels, out=levels), scales


def _half_lengths(columns: Floats) -> Floats:
    halves = columns.reshape(-1, GROUP_INPUTS // 2, columns.shape[1])
    return np.asarray(np.sqrt(np.einsum("hic,hic->hc", halves, halves)))


def _divisors(weight: Floats, inputs: Channels) -> Floats:
    """SmoothQuant by root mean squares, since both sides' scales follow from their lengths."""
    sizes = np.hypot(inputs.deviations, inputs.means)
    # A channel that the calibration photos left quiet may not be so on others.
    sizes = np.maximum(sizes, np.median(sizes) / 4 + sizes.mean() / 16 + 1e-12)
    row_scales = 1 / (np.einsum("oti,oti->o", weight, weight) + 1e-20)
    reach = np.sqrt(np.einsum("oti,oti,o->i", weight, weight, row_scales))
    divisors = np.sqrt(sizes / np.maximum(reach, reach.mean() / 16 + 1e-12))
    return np.asarray(divisors / np.median(divisors), np.float32)


def _as_columns(weight: Floats, factors: Floats) -> Floats:
    """[padded taps and channels, padded outputs], with each channel times its factor."""
    outputs, taps, channels = weight.shape
    shape = taps, padded(channels, GROUP_INPUTS), padded(outputs, COLUMN_PADDING)
    columns = np.zeros(shape, np.float32)
    np.multiply(weight.transpose(1, 2, 0), factors[:, None], out=columns[:, :channels, :outputs])
    return columns.reshape(-1, shape[2])


def _int8_panels(levels: Floats) -> NDArray[np.int32]:
    count = levels.shape[1]
    groups = levels.astype(np.int8).reshape(-1, 4, GROUP_STEPS, count)
    steps = np.stack(list(groups.swapaxes(0, 1)), -1).view(np.int32)[..., 0]  # [groups, 16, count]
    halves = -ZERO_POINT * levels.reshape(-1, 2, GROUP_INPUTS // 2, count).sum(2).astype(np.int32)
    pairs = (halves[:, 0] & 0xFFFF) | (halves[:, 1] << 16)
    lines = np.concatenate([pairs[:, None], steps], axis=1).reshape(-1, count)
    lines = np.vstack([halves.sum((0, 1), dtype=np.int32), lines])
    panels = lines.reshape(len(lines), -1, PANEL_COLUMNS).swapaxes(0, 1)
    return np.asarray(panels.reshape(len(panels), -1), np.int32)


def _affine(scales: Floats | float, shifts: Floats | float, count: int, unit: int) -> Floats:
    affine = np.zeros((2, padded(count, unit)), np.float32)
    affine[0, :count], affine[1, :count] = scales, shifts
    return affine
