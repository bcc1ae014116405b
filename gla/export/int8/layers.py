"""The products with constant weights, which are what int8 can speed up."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper

from gla.export.graph_index import LAYER_OPERATORS, GraphIndex, attribute
from gla.export.int8.calibration import Channels, Floats


@dataclass(eq=False)
class Layer:
    node: NodeProto  # its result is the layer's, bias included
    weight: Floats  # [outputs, taps, inputs]; a product of matrices has one tap
    bias: Floats  # [outputs]
    kernel: tuple[int, ...]  # empty for a product of matrices
    is_int8: bool = False

    @property
    def input(self) -> str:
        return str(self.node.input[0])

    @property
    def output(self) -> str:
        return str(self.node.output[0])

    @property
    def channel_axis(self) -> int:
        return 1 if self.kernel else -1

    @property
    def gains(self) -> Floats:
        """The sum of the squared weights that read each input channel."""
        return np.asarray(np.einsum("oti,oti->i", self.weight, self.weight))

    def laid_out(self, weight: NDArray[Any]) -> NDArray[Any]:
        """`weight` with its axes as Conv or MatMul takes them."""
        if not self.kernel:
            return weight[:, 0].T
        return weight.transpose(0, 2, 1).reshape(len(weight), -1, *self.kernel)

    def rounded(self, scales: Floats, inputs: Channels) -> tuple[NDArray[np.int8], Floats]:
        """The weight in steps of `scales`, and a bias that cancels the rounding's mean effect."""
        steps = scales[:, None, None]
        levels = np.rint(self.weight / steps)
        bias = self.bias - (levels * steps - self.weight).sum(1) @ inputs.means
        return self.laid_out(levels.astype(np.int8)), bias.astype(np.float32)

    def standard_nodes(self, source: str, weight: str, bias: str) -> list[NodeProto]:
        if self.kernel:
            node = copy.copy(self.node)
            node.input[:] = source, weight, bias
            return [node]
        product = f"{self.output}/product"
        return [
            helper.make_node("MatMul", [source, weight], [product], self.node.name),
            # Named, so that it too stays in fp32 if its module does.
            helper.make_node(
                "Add", [product, bias], [self.output], f"{self.node.name or bias}/bias"
            ),
        ]

    def float_nodes(self, index: GraphIndex) -> list[NodeProto]:
        weight = index.add_constant(f"{self.output}/weight", self.laid_out(self.weight))
        bias = index.add_constant(f"{self.output}/bias", self.bias)
        return self.standard_nodes(self.input, weight, bias)


def find_layers(index: GraphIndex) -> dict[str, Layer]:
    """By the name of their result. A sum with a bias is absorbed into its product's node."""
    layers = {}
    for node in index.nodes:
        if node.op_type in LAYER_OPERATORS and (layer := _as_layer(index, node)):
            layers[layer.output] = layer
    index.reindex()
    return layers


def _as_layer(index: GraphIndex, node: NodeProto) -> Layer | None:
    plain = {"alpha": 1.0, "beta": 1.0, "transA": 0, "group": 1}
    if any(attribute(node, name, value) != value for name, value in plain.items()):
        return None
    if index.is_constant(node.input[0]) or not all(map(index.is_constant, node.input[1:])):
        return None
    weight, *biases = map(index.constant, node.input[1:])
    if weight.dtype != np.float32 or weight.ndim != (4 if node.op_type == "Conv" else 2):
        return None
    kernel = weight.shape[2:]
    if kernel:
        weight = weight.reshape(*weight.shape[:2], -1).transpose(0, 2, 1)
    else:
        weight = (weight if attribute(node, "transB") else weight.T)[:, None]
    if any(bias.shape != weight.shape[:1] for bias in biases):
        return None
    if node.op_type == "MatMul" and (biased := index.bias_addition(node)):
        index.absorb(node, biased[0])
        biases = [biased[1]]
    return Layer(node, weight, biases[0] if biases else np.zeros(len(weight), np.float32), kernel)
