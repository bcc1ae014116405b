"""Cuts the int8 encoder in three: ONNX before, fused operations, and ONNX after.

Both graphs take one photo. The second takes the pixels too, for whatever passes the kernels by.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from gla.bundle.manifest import FUSED_AFTER, FUSED_BEFORE, FUSED_LAYERS
from gla.export.fused.matching import Layout, Matching
from gla.export.fused.network_file import write_network
from gla.export.fused.operations import Kind, Operand, Operation
from gla.export.int8.cpu_form import cpu_nodes
from gla.export.int8.plan import Plan
from gla.export.static_graph import StaticGraph
from gla.kernels.cpu.network import input_name, output_name
from gla.parity.weight_file import save_in_pieces

# With less of the work than this, the kernels would not repay running photos one by one.
LEAST_FUSED_FRACTION = 0.5


def write_fused(plan: Plan, folder: Path) -> float:
    """Returns the fraction of the layers' work that is fused. If 0, nothing was written."""
    static = StaticGraph(plan.index, 1, plan.float_nodes)
    matching = Matching(plan, static)
    results: dict[str, tuple[Operand, Layout]] = {}

    def nodes_for(names: Iterable[str]) -> list[NodeProto]:
        """Back to the pixels, or to an operation's result."""
        needed, nodes = set(names), []
        for node in reversed(plan.index.nodes):
            wanted = [name for name in node.output if name in needed]
            found = [matching.result(name) for name in wanted]
            if all(found):
                results.update({n: each for n, each in zip(wanted, found, strict=True) if each})
            elif static.is_fixed(wanted[0]):
                nodes += [_constant(name, static.value(name)) for name in wanted]
            else:
                nodes.append(node)
                needed.update(node.input)
        return nodes[::-1]

    after = nodes_for(plan.index.outputs)
    outputs = [operand for operand, _ in results.values()]
    operations = _needed(matching.operations, outputs)
    work = sum(operation.work for operation in operations)
    fraction = work / max(1, sum(map(plan.work, filter(plan.may_be_fused, plan.layers.values()))))
    if fraction < LEAST_FUSED_FRACTION:
        return 0
    _keep_heads_in_float(operations, plan.least_work)
    notes = plan.notes()
    for step, packed in write_network(folder / FUSED_LAYERS, operations, outputs).items():
        notes.operations.append({"tensors": step.tensors, "layers": step.layers})
        if packed is not None:
            factors = plan.input_notes(plan.layers[step.layers[0]].input)[0]
            notes.operations[-1]["inputs"] = np.stack([factors * packed[0], packed[1]])

    graph = plan.index.model.graph
    inputs = [key for key, operation in matching.inputs.items() if operation in operations]
    nodes, ends = cpu_nodes(plan, nodes_for(name for name, _ in inputs)), []
    for number, (name, layout) in enumerate(inputs):
        nodes += _to_matrix(name, layout, input_name(number))
        ends.append(_matrix(input_name(number), layout))
    onnx.save(plan.index.build(nodes, graph.input, ends), folder / FUSED_BEFORE)

    nodes, ends = [], list(graph.input)
    for number, (name, (_, layout)) in enumerate(results.items()):
        nodes += _to_tensor(output_name(number), layout, name)
        ends.append(_matrix(output_name(number), layout))
    nodes += cpu_nodes(plan, after)
    save_in_pieces(notes.attach(plan.index.build(nodes, ends, graph.output)), folder / FUSED_AFTER)
    return fraction


def _needed(operations: Sequence[Operation], outputs: Sequence[Operand]) -> list[Operation]:
    needed = {output.operation for output in outputs}
    for operation in reversed(operations):
        if operation in needed:
            needed.update(operation.reads())
    return [operation for operation in operations if operation in needed]


def _keep_heads_in_float(operations: Sequence[Operation], least_work: float) -> None:
    """The small layers at the end would gain little, and no later layer averages their noise."""
    large = [operation.whole for operation in operations if operation.work >= least_work]
    for operation in set(operations).difference(_needed(operations, large)):
        if operation.kind == Kind.INT8_PRODUCT:
            operation.kind = Kind.FLOAT_PRODUCT


def _to_matrix(name: str, layout: Layout, matrix: str) -> list[NodeProto]:
    return [
        helper.make_node("Transpose", [name], [f"{matrix}/moved"], perm=layout.order),
        _constant(f"{matrix}/shape", np.array(layout.matrix_shape)),
        helper.make_node("Reshape", [f"{matrix}/moved", f"{matrix}/shape"], [matrix]),
    ]


def _to_tensor(matrix: str, layout: Layout, name: str) -> list[NodeProto]:
    order = layout.order
    return [
        _constant(f"{matrix}/shape", np.take(layout.shape, order)),
        helper.make_node("Reshape", [matrix, f"{matrix}/shape"], [f"{matrix}/moved"]),
        helper.make_node("Transpose", [f"{matrix}/moved"], [name], perm=np.argsort(order).tolist()),
    ]


def _constant(name: str, values: np.ndarray) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(values))


def _matrix(name: str, layout: Layout) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, layout.matrix_shape)
