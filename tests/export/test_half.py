"""Which nodes of an fp16 graph stay in fp32."""

import numpy as np
import onnx
import pytest

from gla.export.half import to_half
from gla.parity.probe import Probe

# The offset is lost wherever the sum is rounded to fp16, whose steps are 1 there.
GRAPH = """
<ir_version: 10, opset_import: ["": 20]>
boxes (float[1, 1] offset) => (float[1, 1] result)
<float[1, 1] far = {1024}, float[1, 1] one = {1}, int64[2] shape = {1, 1}, float low = {0}> {
    moved = Add (offset, far)
    between = MIDDLE
    result = Sub (between, far)
}
"""


def offset_after(middle, name):
    model = onnx.parser.parse_model(GRAPH.replace("MIDDLE", middle))
    for node, own in zip(model.graph.node, ["boxes_fp32/add", name, "boxes_fp32/sub"], strict=True):
        node.name = own
    half = to_half(model, "encoder")
    (stated,) = (node.output[0] for node in half.graph.node if node.op_type == middle.split()[0])
    found = Probe(half, ["result", stated]).run(offset=np.full((1, 1), 0.25, np.float32))
    return found["result"].item(), found[stated].dtype


@pytest.mark.parametrize(
    "middle",
    ["Reshape (moved, shape)", "Clip (moved, low)", "Transpose (moved)"],
)
def test_a_node_that_an_optimiser_put_in_an_fp32_module_does_not_round(middle):
    assert offset_after(middle, "node_7") == (0.25, np.float32)


@pytest.mark.parametrize(
    ("middle", "name"), [("Clip (moved, low)", "head/clip"), ("MatMul (moved, one)", "node_7")]
)
def test_layers_and_other_modules_are_in_fp16(middle, name):
    assert offset_after(middle, name)[1] == np.float16
