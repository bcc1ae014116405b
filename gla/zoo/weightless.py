"""A graph without its weights, and the map that restores them from the tensors they came from.

The map is an ONNX graph too. It is the part of the trace that constant folding computed: mostly
copies and transposes, but also a batch norm's scales or a resized position embedding. So nothing
here knows any network.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from gla.export.graph_index import GraphIndex
from gla.parity.probe import Probe

Tensor = NDArray[np.float32]
_WEIGHT = "weight:"  # starts the name of each output of a map


class Weightless(NamedTuple):
    graph: onnx.ModelProto  # its weights have names and shapes, but no values
    weight_map: onnx.ModelProto  # from named source tensors to those weights

    def filled(self, source: Callable[[str, tuple[int, ...]], Tensor]) -> onnx.ModelProto:
        """`source` gives a tensor from its name and shape."""
        weights = _run(self.weight_map, source)
        model = onnx.ModelProto()
        model.CopyFrom(self.graph)
        for tensor in model.graph.initializer:
            if _WEIGHT + tensor.name in weights:
                tensor.raw_data = weights.pop(_WEIGHT + tensor.name).tobytes()
        return model


def without_weights(
    traced: onnx.ModelProto, optimised: onnx.ModelProto, sources: Mapping[str, Tensor]
) -> Weightless:
    """Leave out each constant of `optimised` that `traced` computes from `sources` alone."""
    # Tensors are matched by value, since loading and optimising both rename them.
    source_of = {_digest(values): name for name, values in sources.items()}
    found = {t.name: source_of.get(_digest(numpy_helper.to_array(t))) for t in _weights(traced)}
    copies = {name: source for name, source in found.items() if source}
    nodes = [helper.make_node("Identity", [source], [name]) for name, source in copies.items()]
    constants, derived = {t.name for t in traced.graph.initializer}, dict.fromkeys(copies)
    for node in traced.graph.node:
        if constants.issuperset(filter(None, node.input)):
            nodes.append(_bare(node))
            constants.update(node.output)
            if derived.keys() & node.input:
                derived |= dict.fromkeys(node.output)

    def graph_of(outputs: Mapping[str, str]) -> onnx.ModelProto:
        renames = [helper.make_node("Identity", [old], [new]) for new, old in outputs.items()]
        literals = [t for t in traced.graph.initializer if t.name not in copies]
        return _pruned(traced, [*nodes, *renames], literals, sources, outputs)

    everything = graph_of({_WEIGHT + name: name for name in derived})
    made_as: dict[Any, str] = {}
    for name, values in _run(everything, lambda name, _: sources[name]).items():
        if isinstance(values, np.ndarray):  # and not a sequence of them
            made_as.setdefault(_digest(values), name.removeprefix(_WEIGHT))

    graph, outputs = onnx.ModelProto(), {}
    graph.CopyFrom(optimised)
    for tensor in _weights(graph):
        if name := made_as.get(_digest(numpy_helper.to_array(tensor)), ""):
            outputs[_WEIGHT + tensor.name] = name
            tensor.ClearField("raw_data")
            tensor.ClearField("float_data")
    return Weightless(graph, graph_of(outputs))


def _weights(model: onnx.ModelProto) -> list[TensorProto]:
    return [t for t in model.graph.initializer if t.data_type == TensorProto.FLOAT and t.dims]


def _digest(values: NDArray[Any]) -> tuple[Any, ...]:
    return values.shape, values.dtype, hashlib.sha256(np.ascontiguousarray(values).data).digest()


def _bare(node: onnx.NodeProto) -> onnx.NodeProto:
    """Without the exporter's notes, which hold local paths."""
    return onnx.NodeProto(
        op_type=node.op_type, input=node.input, output=node.output, attribute=node.attribute
    )


def _pruned(
    like: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    literals: Iterable[TensorProto],
    sources: Mapping[str, Tensor],
    outputs: Iterable[str],
) -> onnx.ModelProto:
    """A graph of only those nodes, literals and sources that `outputs` need."""
    graph = helper.make_graph(
        nodes,
        "weight_map",
        [],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(numpy_helper.to_array(t), t.name) for t in literals],
    )
    whole = helper.make_model(graph, ir_version=like.ir_version, opset_imports=like.opset_import)
    model = GraphIndex(whole).build(nodes)
    read = {name for node in model.graph.node for name in node.input}
    model.graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, sources[name].shape)
        for name in sorted(read & sources.keys())
    )
    return model


def _run(
    weight_map: onnx.ModelProto, source: Callable[[str, tuple[int, ...]], Tensor]
) -> dict[str, NDArray[Any]]:
    if not weight_map.graph.output:
        return {}
    inputs = {
        t.name: source(t.name, tuple(axis.dim_value for axis in t.type.tensor_type.shape.dim))
        for t in weight_map.graph.input
    }
    return Probe(weight_map, (tensor.name for tensor in weight_map.graph.output)).run(**inputs)
