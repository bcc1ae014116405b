import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from gla.bundle.manifest import ENCODER, ENCODER_OUTPUTS
from gla.export.half import to_half
from gla.export.int8.calibration import Calibration, Channels
from gla.export.int8.cpu_form import cpu_nodes, unsaturated_scales
from gla.export.int8.gpu_form import gpu_nodes
from gla.export.int8.plan import Plan, calibrate
from gla.export.precision import float_graphs
from gla.export.simplify import simplify
from gla.parity.operators import TENSORRT_OPERATORS, shape_faults
from gla.parity.probe import Probe
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.protocols import Encoded
from tests.support.pictures import pictures
from tests.support.stored import run_python

PHOTOS = np.stack(pictures(7, (48, 48)))


def encode(graph, pixels=PHOTOS):
    session = import_onnxruntime().InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return Encoded(*session.run(ENCODER_OUTPUTS, {"pixels": pixels}))


def operators(graph):
    return [node.op_type for node in graph.graph.node]


def assert_same(expected, found):
    for a, b in zip(expected.outputs().values(), found.outputs().values(), strict=True):
        np.testing.assert_allclose(np.float32(a), np.float32(b), atol=1e-4)


def cpu_form(plan):
    return plan.index.build(cpu_nodes(plan, plan.index.nodes))


def gpu_form(plan):
    return plan.index.build(gpu_nodes(plan))


@pytest.fixture
def plan(traced):
    simple = simplify(traced[0])
    return Plan(simple, Calibration.from_bytes(calibrate(simple, PHOTOS).to_bytes()))


@pytest.mark.parametrize("count", [1, 3, 7])
def test_folding_masks_and_norms_changes_no_result(traced, count):
    simple = simplify(traced[0])
    assert {"Where", "CumSum"} <= set(operators(traced[0])) - set(operators(simple))
    assert_same(encode(traced[0], PHOTOS[:count]), encode(simple, PHOTOS[:count]))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_each_attention_is_a_softmax_of_a_product_as_tensorrt_fuses_it(traced, precision):
    graph = float_graphs({ENCODER: traced[0]}, precision)[ENCODER]
    makers = {node.output[0]: node.op_type for node in graph.graph.node}
    softmaxes = [n for n in graph.graph.node if n.op_type == "Softmax" and "att" in n.name]
    assert len(softmaxes) > 3
    assert {makers[node.input[0]] for node in softmaxes} == {"MatMul"}
    assert_same(encode(traced[0]), encode(graph))


@pytest.mark.parametrize("form", [cpu_form, gpu_form])
def test_evening_out_channels_changes_no_result(traced, plan, form):
    for layer in plan.layers.values():
        layer.is_int8 = False
    assert_same(encode(traced[0]), encode(form(plan)))


def test_the_cpu_form_computes_in_integers_whatever_the_batch_mates(plan):
    graph = cpu_form(plan)
    assert {"QLinearConv", "MatMulIntegerToFloat"} <= set(operators(graph))
    assert not any(layer.is_int8 for layer in plan.layers.values() if layer.weight.shape[2] == 3)
    among_others = encode(graph, np.stack([PHOTOS[0], 0 * PHOTOS[1], 255 + 0 * PHOTOS[1]]))
    assert_same(encode(graph, PHOTOS[:1]).of(0), among_others.of(0))


def test_the_gpu_form_is_symmetric_and_standard(plan):
    graph = to_half(gpu_form(plan), "encoder")
    assert not list(shape_faults(graph))
    assert set(operators(graph)) <= TENSORRT_OPERATORS
    constants = {tensor.name: tensor for tensor in graph.graph.initializer}
    pairs = [n for n in graph.graph.node if n.op_type in ("QuantizeLinear", "DequantizeLinear")]
    assert len(pairs) > 20
    for node in pairs:
        scale, zero = (constants[name] for name in node.input[1:])
        assert (scale.data_type, zero.data_type) == (TensorProto.FLOAT16, TensorProto.INT8)
        assert (numpy_helper.to_array(scale) > 0).all()
        assert not numpy_helper.to_array(zero).any()


@pytest.mark.parametrize("form", [cpu_form, lambda plan: to_half(gpu_form(plan), "encoder")])
def test_both_forms_stay_near_the_float_graph(traced, plan, form):
    expected = encode(traced[0]).features[:, 0]
    found = Probe(form(plan), ["features"])
    error = np.linalg.norm(found.run(pixels=PHOTOS)["features"][:, 0] - expected, axis=1)
    assert 1e-3 < (error / np.linalg.norm(expected, axis=1)).max() < 0.05


def test_statistics_lose_little_as_bytes():
    sizes, deviations = np.float32([[3, 2e4, 5, 0], [1, 7e3, 0, 0]])
    exact = Channels(sizes, deviations, np.float32([-0.4, 900, 5, 0]))
    found = Channels.from_codes(exact.codes())
    np.testing.assert_allclose(found, exact, rtol=0.3, atol=0.01)
    np.testing.assert_allclose(found[:2], exact[:2], rtol=0.1, atol=0.01)


def test_writing_int8_needs_no_torch():
    run_python("import sys, gla.export.precision; assert 'torch' not in sys.modules")


@pytest.mark.parametrize("inputs", [6, 7])
@pytest.mark.parametrize("spread", [0, 0.01, 1])
def test_no_two_neighbouring_weights_can_saturate_16_bits(inputs, spread):
    weight = np.float32(np.random.default_rng(0).normal([[[1]], [[-1]]], spread, (2, 9, inputs)))
    levels = np.rint(weight / unsaturated_scales(weight)[:, None, None]).reshape(2, -1)
    sums = levels[:, :-1] + levels[:, 1:]
    assert np.abs(sums[:, :: 2 - inputs % 2]).max() <= 128
    assert 63 <= np.abs(levels).max() <= 127


def test_channels_that_seldom_fire_do_not_clip_on_other_photos():
    """As VGG16's fc6 reads them: one value a photo in each of very many channels."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        rare (uint8[batch, 48, 48, 3] pixels) => (float[batch, 64] features)
        <float floor = {215.0}>
        {
            floats = Cast <to = 1> (pixels)  flat = Flatten(floats)  lowered = Sub(flat, floor)
            fired = Relu(lowered)  features = MatMul(fired, weight)
        }""")
    random = np.random.default_rng(0)
    weight = np.float32(random.normal(size=(48 * 48 * 3, 64)))
    model.graph.initializer.append(numpy_helper.from_array(weight, "weight"))
    photos = np.uint8(random.normal(205, 10, (32, 48, 48, 3)).clip(0, 255))
    plan = Plan(model, calibrate(model, photos[:8]))
    assert plan.layers["features"].is_int8
    expected, found = (
        Probe(graph, ["features"]).run(pixels=photos[8:])["features"]
        for graph in (model, cpu_form(plan))
    )
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.median(errors) < 0.04
