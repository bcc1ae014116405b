"""The check that a bundle's activations fit in fp16."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from gla.bundle.manifest import (
    DECODER_MEMORY,
    DECODER_PREPARE,
    DECODER_STATE,
    DECODER_STEP,
    ENCODER,
)
from gla.bundle.reader import Bundle
from gla.export.fp32_parts import half_tensors
from gla.export.half import check_fits, widen
from gla.parity.probe import RangeProbe
from gla.runtime.protocols import Encoded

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


class HalfRanges:
    """Runs the bundle's fp16 graphs in fp32, and looks at every activation.

    Running them as they are would show nothing: ONNX Runtime's CPU provider computes most fp16
    operators in fp32, and so hides an overflow that a GPU would turn into NaN.
    """

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self._encoder, self._hidden_width = manifest.gpu_encoder, manifest.decoder.hidden_width
        names = [DECODER_PREPARE, DECODER_STEP]
        if manifest.precision == "fp16" or self._encoder != ENCODER:
            names.append(self._encoder)
        self._graphs = {name: _watched(onnx.load(bundle.folder / name)) for name in names}
        self.largest = 0.0

    def check(self, pixels: NDArray[np.uint8], encoded: Encoded, words: np.ndarray) -> None:
        """Raises ParityError, naming the first node that overflows."""
        if self._encoder in self._graphs:
            for photo in pixels:
                self._run(self._encoder, pixels=photo[None])
        memory = self._run(DECODER_PREPARE, features=encoded.features, mask=encoded.mask)
        state = [np.zeros((len(words), self._hidden_width), np.float32)] * len(DECODER_STATE)
        for inputs in words.T:
            tensors = dict(zip(DECODER_STATE + DECODER_MEMORY, state + memory, strict=True))
            _, _, *state = self._run(DECODER_STEP, words=inputs, **tensors)

    def _run(self, graph: str, **inputs: Any) -> list[Any]:
        probe, nodes = self._graphs[graph]
        outputs, ranges = probe.run(**inputs)
        for tensor, extremes in ranges.items():
            size = float(np.abs(extremes).max())
            check_fits(graph, nodes[tensor], size)
            self.largest = max(self.largest, size)
        return list(outputs.values())


def _watched(model: onnx.ModelProto) -> tuple[RangeProbe, dict[str, str]]:
    """A probe of the fp16 tensors, and the node that makes each."""
    halves = half_tensors(model)
    nodes = {
        name: node.name or name
        for node in model.graph.node
        for name in halves.intersection(node.output)
        if node.op_type not in _MOVING_OPERATORS
    }
    widen(model)
    return RangeProbe(model, nodes), nodes
