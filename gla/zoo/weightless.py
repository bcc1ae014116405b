"""A graph without its weights, and the map that restores them from the tensors they came from.

The map is an ONNX graph too. It is the part of the trace that constant folding computed: mostly
copies and transposes, but also a batch norm's scales or a resized position embedding. So nothing
here knows any network.
"""

import copy
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from gla.export.graph_index import GraphIndex
from gla.parity.probe import Probe
from gla.parity.weight_file import set_aside

Tensor = NDArray[np.float32]
Source = Callable[[str, tuple[int, ...]], Tensor]  # gives a tensor from its name and shape
_WEIGHT = "weight:"  # starts the name of each output of a map


class Weightless(NamedTuple):
    graph: onnx.ModelProto  # its weights have names and shapes, but no values
    weight_map: onnx.ModelProto  # from named source tensors to those weights

    def filled(self, source: Source, scratch: IO[bytes] | None = None) -> onnx.ModelProto:
        """One weight is computed at a time. With `scratch`, the matrices are set aside there."""
        model, index = copy.copy(self.graph), GraphIndex(self.weight_map)
        outputs = {tensor.name: tensor for tensor in self.weight_map.graph.output}
        for tensor in model.graph.initializer:
            if output := outputs.get(_WEIGHT + tensor.name):
                (values,) = _run(index.build(index.nodes, outputs=[output]), source).values()
                if scratch and values.ndim > 1:
                    set_aside(tensor, values, scratch)
                else:
                    tensor.raw_data = values.tobytes()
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


def _run(weight_map: onnx.ModelProto, source: Source) -> dict[str, NDArray[Any]]:
    graph = weight_map.graph
    if not graph.output:
        return {}
    read = {name for node in graph.node for name in node.input}
    used = [tensor for tensor in graph.input if tensor.name in read]
    del graph.input[:]
    graph.input.extend(used)
    inputs = {
        t.name: source(t.name, tuple(axis.dim_value for axis in t.type.tensor_type.shape.dim))
        for t in used
    }
    return Probe(weight_map, (tensor.name for tensor in graph.output)).run(**inputs)
