"""The check that a model's activations fit in fp16."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from gla.bundle.manifest import (
    DECODER_MEMORY,
    DECODER_PREPARE,
    DECODER_STATE,
    DECODER_STEP,
    ENCODER,
)
from gla.export.half import check_fits
from gla.runtime.onnx_session import import_onnxruntime

# These make no new values, and may carry an attention mask's minus infinity on to its softmax.
_MOVING_OPERATORS = {
    "Expand",
    "Gather",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
    "Where",
}


class ModelRanges:
    """Runs the fp32 graphs and looks at every activation.

    Running the fp16 graph would prove nothing: ONNX Runtime's CPU provider computes most of it
    in fp32, and so hides an overflow that a GPU would turn into NaN.
    """

    def __init__(self, graphs: Mapping[str, onnx.ModelProto]) -> None:
        self._graphs = {name: _GraphRanges(graph, name) for name, graph in graphs.items()}
        first_state = next(
            i for i in graphs[DECODER_STEP].graph.input if i.name == DECODER_STATE[0]
        )
        self._hidden_width = first_state.type.tensor_type.shape.dim[1].dim_value

    def check_encoder(self, pixels: np.ndarray) -> None:
        for photo in pixels:
            self._graphs[ENCODER].run({"pixels": photo[None]})

    def check_decoder(self, features: np.ndarray, mask: np.ndarray, words: np.ndarray) -> None:
        memory = self._graphs[DECODER_PREPARE].run({"features": features, "mask": mask})
        state = [np.zeros((len(words), self._hidden_width), np.float32)] * len(DECODER_STATE)
        for inputs in words.T:
            tensors = dict(zip(DECODER_STATE + DECODER_MEMORY, state + memory, strict=True))
            _, _, *state = self._graphs[DECODER_STEP].run({"words": inputs, **tensors})

    def largest(self) -> float:
        return max(graph.largest for graph in self._graphs.values())


class _GraphRanges:
    def __init__(self, model: onnx.ModelProto, stage: str) -> None:
        self._stage = stage
        model = onnx.shape_inference.infer_shapes(model)
        graph = model.graph
        floats = {
            tensor.name
            for tensor in (*graph.value_info, *graph.output)
            if tensor.type.tensor_type.elem_type == TensorProto.FLOAT
        }
        self._outputs = [output.name for output in graph.output]
        self._node_of_peak = {}
        nodes = []
        for node in graph.node:
            nodes.append(node)
            for name in floats.intersection(node.output):
                if node.op_type not in _MOVING_OPERATORS:
                    peak = f"{name}/peak"
                    nodes.append(helper.make_node("Abs", [name], [f"{name}/size"]))
                    nodes.append(
                        helper.make_node("ReduceMax", [f"{name}/size"], [peak], keepdims=0)
                    )
                    graph.output.append(helper.make_tensor_value_info(peak, TensorProto.FLOAT, []))
                    self._node_of_peak[peak] = node.name or name
        del graph.node[:]
        graph.node.extend(nodes)

        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In the order written, each activation is measured and freed before the next is made.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.largest = 0.0

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The graph's own outputs. Raises ParityError, naming the first node that overflows."""
        results = self._session.run([*self._outputs, *self._node_of_peak], inputs)
        peaks = results[len(self._outputs) :]
        for node, peak in zip(self._node_of_peak.values(), peaks, strict=True):
            check_fits(self._stage, node, float(peak))
            self.largest = max(self.largest, float(peak))
        return list(results[: len(self._outputs)])
