"""Holding one file's tensors and weights to those of the float graph."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import onnx

from gla.errors import one_line
from gla.parity.layers.evaluation import Array
from gla.parity.layers.notes import Floats, Notes
from gla.parity.limits import LARGEST_HALF
from gla.parity.tally import ReportedFault, Tally, as_error
from gla.parity.weight_file import values_of

HUGE = 1e30  # past this, a value stands for infinity, as in an attention mask


class Comparison:
    def __init__(self, graph: onnx.GraphProto, notes: Notes, tally: Tally) -> None:
        self.notes, self.tally = notes, tally
        self.makers = {name: node for node in graph.node for name in node.output}
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.outputs = {tensor.name for tensor in graph.output}
        # A node's name starts with its module's, unless an optimiser made the node.
        self._layers, after = dict[str, str](), ""
        for node in graph.node:
            has_module = "/" in node.name
            after = f" (after {node.name})" if has_module else after
            self._layers |= {
                n: node.name if has_module else (node.name or n) + after for n in node.output
            }

    def layer(self, tensor: str) -> str:
        return self._layers.get(tensor, tensor)

    def require(self, quantity: str, value: Any, layer: str) -> None:
        if not self.tally.record(quantity, value, f"layer {layer}"):
            raise as_error(self.tally.checks())

    def refuse(self, layer: str, reason: str) -> NoReturn:
        self.tally.fail("layers", f"layer {layer}: {reason}")
        raise as_error(self.tally.checks())

    @contextlib.contextmanager
    def blaming(self, layer: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except (ReportedFault, MemoryError):
            raise
        except Exception as error:  # a damaged file can break numpy or ONNX Runtime in any way
            self.refuse(layer, f"it cannot be evaluated: {one_line(error):.200}")

    def in_bundle_units(self, tensor: str, value: Array) -> Array:
        is_rescaled = tensor in self.notes.factors and tensor not in self.outputs
        return np.asarray(value / self.notes.factors[tensor]) if is_rescaled else value

    def unrounded(
        self, layers: Sequence[str], inputs: Floats, stored: Floats, steps: Floats
    ) -> tuple[Floats, Floats]:
        """The exact weights that `stored` [outputs, inputs, ...] must be within half a step of.

        With them comes the rounding's mean effect [outputs], which the stored bias cancels.
        """
        (factors, means), name = inputs, self.layer(layers[0])
        exact = np.concatenate([self._weight(layer) for layer in layers]) * factors[:, None]
        steps = np.broadcast_to(np.abs(steps), len(exact))
        errors = stored.reshape(exact.shape) - exact
        self.require("weight", (np.abs(errors).max((1, 2)) / steps).max(), name)
        if (peaks := np.abs(exact).max((1, 2))).any():
            self.require("weight_step", np.median(steps[peaks > 0] / peaks[peaks > 0]), name)
        return exact.reshape(stored.shape), errors.sum(2) @ means

    def _weight(self, layer: str) -> Floats:
        """[outputs, inputs, taps]"""
        node = self.makers[layer]
        if node.op_type == "Add":  # of the bias
            (node,) = (self.makers[name] for name in node.input if name in self.makers)
        weight = values_of(self.constants[node.input[1]])
        if weight.ndim == 2 and not any(a.name == "transB" and a.i for a in node.attribute):
            weight = weight.T
        factors = self.notes.factors.get(layer, np.ones(1, np.float32)).reshape(-1, 1, 1)
        return np.asarray(weight.reshape(*weight.shape[:2], -1) / factors)


def steps_off(stored: Array, exact: Array) -> float:
    """The largest error of a constant, in steps of the type that it is stored in."""
    if stored.shape != exact.shape or exact.dtype.kind != "f":
        return 0 if np.array_equal(stored, exact) else np.inf
    if stored.dtype == exact.dtype and np.array_equal(stored, exact):
        return 0
    if stored.dtype == np.float16:
        exact = np.where(exact < -HUGE, -LARGEST_HALF, exact)
        steps = np.maximum(np.abs(exact) * 2**-10, 2**-24)
    else:  # as far as two CPUs differ when they fold constants
        steps = np.abs(exact) * 2e-5 + 2e-6
    return float(np.max(np.abs(stored - exact) / steps, initial=0, where=stored != exact))


def relative_error(found: Array, expected: Array, residual: Array | None = None) -> float:
    """By length or by the largest value, whichever is worse.

    A `residual` that both hold is left out of the scale, where it could dwarf the layer's own part.
    """
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return 0 if np.array_equal(found, expected) else np.inf
    if not np.abs(expected).max(initial=0) < HUGE:
        is_odd = ~(np.abs(expected) < HUGE)
        ours, theirs = (
            side[is_odd].clip(-LARGEST_HALF, LARGEST_HALF) for side in (found, expected)
        )
        if not np.array_equal(ours, theirs, equal_nan=True):
            return np.inf
        found, expected = (np.where(is_odd, 0, side) for side in (found, expected))
    scale = _sizes(expected)
    if residual is not None:
        scale = np.maximum(_sizes(expected - residual), scale / 100)
    return float((_sizes(found - expected) / np.maximum(scale, 1e-30)).max())


def _sizes(values: Array) -> Array:
    return np.array([np.linalg.norm(values.ravel("K")), np.abs(values).max(initial=0)], float)
