"""A graph without its weights, and the map that restores them from the tensors they came from.

The map is an ONNX graph too. It is the part of the trace that constant folding computed: mostly
copies and transposes, but also a batch norm's scales or a resized position embedding. So nothing
here knows any network.
"""

import copy
import hashlib
import math
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from gla.export.graph_index import GraphIndex
from gla.parity.probe import Probe
from gla.parity.weight_file import set_aside

Tensor = NDArray[np.float32]
_WEIGHT = "weight:"  # starts the name of each output of a map


class Weightless(NamedTuple):
    graph: onnx.ModelProto  # its weights have names and shapes, but no values
    weight_map: onnx.ModelProto  # from named source tensors to those weights

    def filled(
        self, sources: Mapping[str, NDArray[Any]], scratch: IO[bytes] | None = None
    ) -> onnx.ModelProto:
        """One weight is computed at a time. With `scratch`, the matrices are set aside there.

        A source is a tensor, or bytes that begin with one.
        """
        inputs = {}
        for source in self.weight_map.graph.input:
            shape = [axis.dim_value for axis in source.type.tensor_type.shape.dim]
            data = np.ascontiguousarray(sources[source.name]).data
            inputs[source.name] = np.frombuffer(data, "<f4", math.prod(shape)).reshape(shape)
        model, index = copy.copy(self.graph), GraphIndex(self.weight_map)
        outputs = {tensor.name: tensor for tensor in self.weight_map.graph.output}
        for tensor in model.graph.initializer:
            if output := outputs.get(_WEIGHT + tensor.name):
                part = index.build(index.nodes, outputs=[output])
                (values,) = Probe(part, [output.name]).run(**inputs).values()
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
    others = (t for t in traced.graph.initializer if t.name not in copies)
    literals = [numpy_helper.from_array(numpy_helper.to_array(t), t.name) for t in others]

    def map_to(outputs: Mapping[str, str]) -> onnx.ModelProto:
        """With only the nodes, literals and sources that those tensors need."""
        renames = [helper.make_node("Identity", [old], [new]) for new, old in outputs.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        whole = helper.make_model(
            helper.make_graph([], "weight_map", [], results, literals),
            ir_version=traced.ir_version,
            opset_imports=traced.opset_import,
        )
        model = GraphIndex(whole).build([*nodes, *renames])
        for name in sorted({n for node in model.graph.node for n in node.input} & sources.keys()):
            source = helper.make_tensor_value_info(name, TensorProto.FLOAT, sources[name].shape)
            model.graph.input.append(source)
        return model

    made_as: dict[Any, str] = {}
    if derived:
        everything = map_to({_WEIGHT + name: name for name in derived})
        inputs = {source.name: sources[source.name] for source in everything.graph.input}
        for name, values in Probe(everything, [_WEIGHT + n for n in derived]).run(**inputs).items():
            if isinstance(values, np.ndarray):  # and not a sequence of them
                made_as.setdefault(_digest(values), name.removeprefix(_WEIGHT))

    graph, outputs = copy.copy(optimised), {}
    for tensor in _weights(graph):
        if name := made_as.get(_digest(numpy_helper.to_array(tensor)), ""):
            outputs[_WEIGHT + tensor.name] = name
            tensor.ClearField("raw_data")
            tensor.ClearField("float_data")
    return Weightless(graph, map_to(outputs))


def _weights(model: onnx.ModelProto) -> list[TensorProto]:
    return [t for t in model.graph.initializer if t.data_type == TensorProto.FLOAT and t.dims]


def _digest(values: NDArray[Any]) -> tuple[Any, ...]:
    return values.shape, values.dtype, hashlib.sha256(np.ascontiguousarray(values).data).digest()


def _bare(node: onnx.NodeProto) -> onnx.NodeProto:
    """Without the exporter's notes, which hold local paths."""
    return onnx.NodeProto(
        op_type=node.op_type, input=node.input, output=node.output, attribute=node.attribute
    )
