"""Which layers of an encoder go to int8, with weights and ranges made ready for it.

A tensor has one int8 range, so a few large channels would leave the rest with a few levels each.
Dividing a channel by a factor, and multiplying the weights that read it, changes no result and
evens them out (SmoothQuant).

The factors fit the calibration photos better than they will any other, above all where a channel
seldom fires. So a photo's range is measured under the factors that the other photos would give.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from gla.core.cpus import allowed_cpus
from gla.export.graph_index import GraphIndex, is_in_fp32_module
from gla.export.int8.calibration import Calibration, Channels, Floats, Range, record
from gla.export.int8.layers import Layer, find_layers
from gla.parity.layers.notes import Notes

# These commute with a positive factor on each channel.
_PASSING = ("Relu", "MaxPool", "Add")
# A layer stays in float if it reads the photo's own colours, has too little of the work to repay
# its noise (a detector's heads, for one), or would be off by more than this fraction of its signal.
_FEWEST_INPUTS, _LEAST_WORK, _MOST_NOISE = 5, 1e-3, 0.05
_BALANCED = "/balanced"


def calibrate(
    model: onnx.ModelProto, photos: Iterable[NDArray[np.uint8]], threads: int = 0
) -> Calibration:
    found = _Structure(model)
    inputs = dict.fromkeys(layer.input for layer in found.layers.values())
    recording = record(model, found.channel_axes, inputs, photos, threads or allowed_cpus())
    del found
    Plan(model, recording)  # asks for every range that a later plan will
    return Calibration(recording.codes, recording.positions, recording.ranges)


class _Structure:
    """A graph's layers, and the tensors to calibrate."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.index = GraphIndex(model)
        self.layers = find_layers(self.index)
        self.chains = self._chains()
        self.channel_axes = {layer.input: layer.channel_axis for layer in self.layers.values()}
        self.channel_axes |= {n: 1 for chain, axis in self.chains if axis == 1 for n in chain}

    def layer_of(self, node: NodeProto) -> Layer | None:
        return self.layers.get(node.output[0])

    def float_nodes(self, node: NodeProto) -> list[NodeProto]:
        """A layer's own node has lost its bias, and has weights from before SmoothQuant."""
        layer = self.layer_of(node)
        return layer.float_nodes(self.index) if layer else [node]

    def _chains(self) -> list[tuple[list[str], int]]:
        """Tensors whose channels can only be rescaled together, and the axis of those."""
        chain_of: dict[str, tuple[list[str], int]] = {}
        for node in self.index.nodes:
            name = node.output[0]
            if layer := self.layer_of(node):
                chain_of[name] = [name], layer.channel_axis
            elif node.op_type == "LayerNormalization" and self._has_vectors(node):
                chain_of[name] = [name], -1
            elif node.op_type in _PASSING and all(source in chain_of for source in node.input):
                sources = [chain_of[source] for source in node.input]
                axes = {axis for _, axis in sources} | ({1} if node.op_type == "MaxPool" else set())
                if len(axes) == 1 and len({self._width(chain[0]) for chain, _ in sources}) == 1:
                    names = [*dict.fromkeys(n for chain, _ in sources for n in chain), name]
                    chain_of |= dict.fromkeys(names, (names, axes.pop()))
        return list({id(chain): (chain, axis) for chain, axis in chain_of.values()}.values())

    def _has_vectors(self, norm: NodeProto) -> bool:
        index = self.index
        return all(index.is_constant(n) and index.constant(n).ndim == 1 for n in norm.input[1:])

    def _width(self, name: str) -> int:
        layer = self.layers.get(name)
        return len(layer.bias if layer else self.index.constant(self.index.producer[name].input[1]))


class Plan(_Structure):
    def __init__(self, model: onnx.ModelProto, calibration: Calibration) -> None:
        super().__init__(model)
        self._calibration = calibration
        self.channels = {n: Channels.from_codes(codes) for n, codes in calibration.codes.items()}
        self._divisors: dict[str, Floats] = dict.fromkeys(self.channel_axes, np.ones(1, np.float32))
        self._factors_of: dict[str, Floats] = {}
        for chain, axis in self.chains:
            self._balance_chain(chain, axis)
        self.ranges = {n: calibration.range(n, n, self._divisors[n]) for n in self.channel_axes}

        layers = list(self.layers.values())
        self.least_work = _LEAST_WORK * sum(map(self.work, layers))
        self._choosing = self._tensors_that_choose()
        for layer in layers:
            layer.is_int8 = self.may_be_int8(layer) and self.work(layer) >= self.least_work
        for name in dict.fromkeys(layer.input for layer in layers if not layer.kernel):
            self._balance_with_a_product(name)
        for layer in filter(lambda layer: layer.is_int8, layers):
            noise = _noise(layer.gains, self.channels[layer.input], self.ranges[layer.input])
            layer.is_int8 = noise <= _MOST_NOISE
        self.index.reindex()

    def notes(self) -> Notes:
        """What the parity gate needs in order to compare each layer with the float graph's."""
        inputs = {
            n: self.input_notes(each.input) for n, each in self.layers.items() if each.is_int8
        }
        return Notes(factors=self._factors_of, ranges=self.ranges, inputs=inputs)

    def input_notes(self, name: str) -> Floats:
        means = self.channels[name].means
        return np.stack([self._factors_of.get(name, np.ones_like(means)).ravel(), means])

    def may_be_int8(self, layer: Layer) -> bool:
        return self.may_be_fused(layer) and layer.output not in self._choosing

    def may_be_fused(self, layer: Layer) -> bool:
        return (
            layer.weight.shape[2] >= _FEWEST_INPUTS
            and self.channel_axes[self._measured_as(layer.input)] == layer.channel_axis
            and not is_in_fp32_module(layer.node)
        )

    def work(self, layer: Layer) -> int:
        """Its multiply-accumulates for one photo."""
        tensor = layer.output if layer.kernel else self._measured_as(layer.input)
        return layer.weight.size * self._calibration.positions[tensor]

    def _tensors_that_choose(self) -> set[str]:
        """Those that decide, through a top-k, what a large layer reads: region proposals.

        Many candidates score almost alike, so int8's noise would have most photos read others.
        """
        nodes = [node for node in self.index.nodes if node.op_type != "Shape"]
        layers = filter(self.may_be_fused, self.layers.values())
        read = {layer.input for layer in layers if self.work(layer) >= self.least_work}
        choosing: set[str] = set()
        for node in reversed(nodes):
            if is_read := not read.isdisjoint(node.output):
                read.update(node.input)
            if (is_read and node.op_type == "TopK") or not choosing.isdisjoint(node.output):
                choosing.update(node.input)
        return choosing

    def _measured_as(self, name: str) -> str:
        return name.removesuffix(_BALANCED)

    def _balance_chain(self, chain: list[str], axis: int) -> None:
        """Free of cost where only layers read a chain: the factors go into its sources."""
        index = self.index
        outside = [
            self.layer_of(node)
            for name in chain
            for node in index.readers[name]
            if node.output[0] not in chain or self.layer_of(node)
        ]
        readers = [layer for layer in outside if layer and layer.channel_axis == axis]
        if not readers or len(readers) < len(outside) or index.outputs.intersection(chain):
            return
        factors, by_others = self._factors(readers)
        for layer in readers:
            layer.weight = layer.weight * factors
        for name in chain:
            self._divisors[name] = by_others
            self._factors_of[name] = factors[:, None, None] if axis == 1 else factors
            if name in self.channels:
                self.channels[name] = self.channels[name].divided(factors)
            if source := self.layers.get(name):
                source.weight = source.weight / factors[:, None, None]
                source.bias = source.bias / factors
            elif (norm := index.producer[name]).op_type == "LayerNormalization":
                vectors = norm.input[1:]
                norm.input[1:] = [
                    index.add_constant(n, index.constant(n) / factors) for n in vectors
                ]

    def _balance_with_a_product(self, name: str) -> None:
        """Elsewhere it costs a pass over the tensor, which must take a third off the noise."""
        layers = filter(None, map(self.layer_of, self.index.readers[name]))
        readers = [layer for layer in layers if layer.is_int8 and not layer.kernel]
        if not readers:
            return
        before = self.channels[name]
        factors, by_others = self._factors(readers)
        balanced, after = name + _BALANCED, before.divided(factors)
        narrower = self._calibration.range(balanced, name, self._divisors[name] * by_others)
        gains = [layer.gains for layer in readers]
        noise_before = max(_noise(gain, before, self.ranges[name]) for gain in gains)
        noise_after = max(_noise(gain * factors**2, after, narrower) for gain in gains)
        if not noise_after < noise_before * 2 / 3:
            return
        inverse = self.index.add_constant(name, 1 / factors)
        place = next(i for i, node in enumerate(self.index.nodes) if node is readers[0].node)
        self.index.nodes.insert(place, helper.make_node("Mul", [name, inverse], [balanced]))
        self._factors_of[balanced] = self._factors_of.get(name, 1) * factors
        self.channels[balanced], self.ranges[balanced] = after, narrower
        for layer in readers:
            layer.weight, layer.node.input[0] = layer.weight * factors, balanced

    def _factors(self, readers: Sequence[Layer]) -> tuple[Floats, Floats]:
        """Those of all the photos [channels], and those without each one [photos, channels]."""
        sizes = [self.channels[layer.input].sizes for layer in readers]
        fractions = map(self._calibration.fractions_without_each_photo, (r.input for r in readers))
        reach = np.full_like(sizes[0], 1e-2)
        for layer in readers:
            weight = np.abs(layer.weight).max(1)  # [outputs, inputs]
            reach = np.maximum(reach, (weight / (weight.max(1, keepdims=True) + 1e-12)).max(0))
        of_others = [size * fraction for size, fraction in zip(sizes, fractions, strict=True)]
        return _split(np.max(sizes, axis=0), reach), _split(np.max(of_others, axis=0), reach)


def _split(sizes: Floats, reach: Floats) -> Floats:
    """Factors that share the channels' unevenness equally between activations and weights."""
    # A channel that the calibration photos left quiet may not be so on others, and would clip.
    sizes = np.maximum(sizes, np.quantile(sizes, 0.95, axis=-1, keepdims=True) / 4 + 1e-6)
    factors = np.sqrt(sizes / reach)
    return np.asarray(factors / np.median(factors, axis=-1, keepdims=True), np.float32)


def _noise(gains: Floats, inputs: Channels, bounds: Range) -> float:
    """What rounding the inputs adds to a layer's result, as a fraction of the result's spread."""
    low, high = bounds
    signal = float(gains @ inputs.deviations**2)
    return (high - low) / 255 * float(np.sqrt(gains.sum() / 12 / signal)) if signal else np.inf
