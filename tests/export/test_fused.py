"""Finding the fused layers in a graph, and the encoder that runs them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import gla
from gla.bundle.manifest import ENCODER, FUSED_AFTER, FUSED_BEFORE, FUSED_LAYERS
from gla.bundle.reader import open_bundle
from gla.export.fused import form
from gla.export.fused.operations import Kind
from gla.export.int8.plan import Plan, calibrate
from gla.export.simplify import simplify
from gla.kernels.cpu import network
from gla.parity.probe import Probe
from gla.runtime.fused_encoder import FusedEncoder, open_cpu_encoder
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.settings import Settings
from tests.support.fused import fused_bundle
from tests.support.pictures import pictures
from tests.support.stored import BUNDLE

PHOTOS = np.stack(pictures(5, (48, 48)))

# One transformer block, with its attention and its activation left to fill in.
BLOCK = """
<ir_version: 10, opset_import: ["" : 20]>
block (uint8[batch, 48, 48, 3] pixels) => (float[batch, 192, 36] features)
<int64[3] tokens = {{0, 192, 36}}, int64[4] heads = {{0, 192, 3, 12}}, float half = {{0.5}},
 int64[5] packed = {{0, 192, 3, 3, 12}}, float slope = {{1.702}}, int64 zero = {{0}},
 int64 one = {{1}}, int64 two = {{2}}>
{{
    floats = Cast <to = 1> (pixels)
    x = Reshape(floats, tokens)
    normed = LayerNormalization(x, gain, shift)
    qkv = MatMul(normed, w_qkv)
    {attention}
    mixed = MatMul(weights, v)
    moved = Transpose <perm = [0, 2, 1, 3]> (mixed)
    merged = Reshape(moved, tokens)
    projected = MatMul(merged, w_out)
    y = Add(x, projected)
    normed2 = LayerNormalization(y, gain)
    wide = MatMul(normed2, w_up)
    {activation}
    features = MatMul(active, w_down)
}}
"""
SPLIT_AND_SCALED_FIRST = """
    q0, k0, v0 = Split <axis = -1, num_outputs = 3> (qkv)
    q1 = Reshape(q0, heads)  k1 = Reshape(k0, heads)  v1 = Reshape(v0, heads)
    q2 = Transpose <perm = [0, 2, 1, 3]> (q1)
    k2 = Transpose <perm = [0, 2, 3, 1]> (k1)
    v = Transpose <perm = [0, 2, 1, 3]> (v1)
    q = Mul(q2, half)  k = Mul(half, k2)
    scores = MatMul(q, k)
    weights = Softmax(scores)
"""
GATHERED_AND_DIVIDED = """
    parts = Reshape(qkv, packed)
    stack = Transpose <perm = [2, 0, 3, 1, 4]> (parts)
    q = Gather(stack, zero)  k0 = Gather(stack, one)  v = Gather(stack, two)
    k = Transpose <perm = [0, 1, 3, 2]> (k0)
    raw = MatMul(q, k)
    scores = Div(raw, slope)
    weights = Softmax(scores)
"""
GELU = 'active = Gelu <approximate = "tanh"> (wide)'
QUICK_GELU = "steep = Mul(wide, slope)  gate = Sigmoid(steep)  active = Mul(wide, gate)"


def block(attention=GATHERED_AND_DIVIDED, activation=GELU):
    model = onnx.parser.parse_model(BLOCK.format(attention=attention, activation=activation))
    random = np.random.default_rng(0)
    shapes = {"gain": [36], "shift": [36], "w_qkv": [36, 108], "w_out": [36, 36]}
    for name, shape in (shapes | {"w_up": [36, 50], "w_down": [50, 36]}).items():
        values = random.normal(0, 0.2 if shape[1:] else 1, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


@pytest.fixture
def fuse_in_float(tmp_path, monkeypatch):
    """Checks the three files against the graph, with nothing rounded. Returns what was fused."""

    def checked(model):
        kinds = []

        def keep_in_float(operations, _):
            for operation in operations:
                if operation.kind == Kind.INT8_PRODUCT:
                    operation.kind = Kind.FLOAT_PRODUCT
            kinds.extend(each.kind for each in operations if each.kind < Kind.INPUT)

        monkeypatch.setattr(form, "_keep_heads_in_float", keep_in_float)
        plan = Plan(model, calibrate(model, PHOTOS))
        for layer in plan.layers.values():
            layer.is_int8 = False
        if not form.write_fused(plan, tmp_path):
            assert not list(tmp_path.iterdir())
            return []
        layers, pixels = network.FusedNetwork(tmp_path / FUSED_LAYERS), PHOTOS[:1]
        names = map(network.input_name, range(len(layers.input_shapes)))
        inputs = Probe(onnx.load(tmp_path / FUSED_BEFORE), names).run(pixels=pixels)
        (outputs,) = layers.run([list(inputs.values())], 2)
        named = {network.output_name(number): matrix for number, matrix in enumerate(outputs)}
        found = Probe(onnx.load(tmp_path / FUSED_AFTER), ["features"]).run(pixels=pixels, **named)
        expected = Probe(model, ["features"]).run(pixels=pixels)
        np.testing.assert_allclose(found["features"], expected["features"], atol=3e-4)
        return kinds

    return checked


def test_a_resnet_a_vit_and_detrs_transformer_are_fused_with_no_change(fuse_in_float):
    model = simplify(onnx.load(BUNDLE / ENCODER))
    kinds = fuse_in_float(model)
    # The decoder's first attention is the same for every photo, and the last softmax is DETR's.
    softmaxes = sum(node.op_type == "Softmax" for node in model.graph.node)
    assert kinds.count(Kind.ATTENTION) == softmaxes - 2


@pytest.mark.parametrize("attention", [SPLIT_AND_SCALED_FIRST, GATHERED_AND_DIVIDED])
@pytest.mark.parametrize("activation", [GELU, QUICK_GELU, "active = Relu(wide)"])
def test_a_block_is_five_operations_however_it_is_spelt(fuse_in_float, attention, activation):
    product = Kind.FLOAT_PRODUCT
    expected = [product, Kind.ATTENTION, product, product, product]
    assert fuse_in_float(block(attention, activation)) == expected


# A VGG's block, whose best cells a last layer reads.
CONVOLUTIONS = """
<ir_version: 10, opset_import: ["" : 20]>
convolutions (uint8[batch, 48, 48, 3] pixels) => (float[batch, 8, 120] features)
<int64[4] planes = {{0, 9, 24, 32}}, int64[3] cells = {{0, 8, -1}}, int64[1] k = {{20}},
 float top = {{255.0}}>
{{
    floats = Cast <to = 1> (pixels)  scaled = Div(floats, top)  x = Reshape(scaled, planes)
    first = Conv <pads = [1, 1, 1, 1]> (x, w_first)  active = Relu(first)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]{pooling}> (active)
    second = Conv(pooled, w_second)  flat = Reshape(second, cells)
    {choice}
    features = MatMul(best, w_last)
}}
"""
SLICED = "zero = Sub(k, k)  two = Constant <value_ints = [2]> ()  best = Slice(flat, zero, k, two)"
CHOSEN = "best, places = TopK(flat, k)"


@pytest.mark.parametrize(
    ("choice", "pooling", "kinds"),
    [
        (SLICED, "", [Kind.FLOAT_PRODUCT, Kind.MAX_POOL, Kind.FLOAT_PRODUCT]),
        (CHOSEN, "", [Kind.WINOGRAD, Kind.MAX_POOL, Kind.WINOGRAD]),
        (CHOSEN, ", pads = [1, 1, 1, 1]", [Kind.WINOGRAD]),
    ],
)
def test_pooling_is_fused_and_what_feeds_a_choice_is_float(fuse_in_float, choice, pooling, kinds):
    model = onnx.parser.parse_model(CONVOLUTIONS.format(choice=choice, pooling=pooling))
    random = np.random.default_rng(0)
    shapes = {"w_first": [10, 9, 3, 3], "w_second": [8, 10, 3, 3], "w_last": [20, 120]}
    for name, shape in shapes.items():
        values = random.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    assert fuse_in_float(model) == kinds


def test_what_does_not_match_stays_with_onnx_runtime(fuse_in_float):
    assert len(fuse_in_float(block(activation="active = Softplus(wide)"))) == 4


def test_a_module_named_fp32_is_neither_fused_nor_quantised(fuse_in_float):
    model = block()
    model.graph.node[-1].name = "head_fp32/linear"
    assert not Plan(model, calibrate(model, PHOTOS)).layers["features"].is_int8
    assert len(fuse_in_float(model)) == 4


def test_too_small_a_share_is_not_fused(fuse_in_float):
    over_queries = GATHERED_AND_DIVIDED.replace("Softmax(", "Softmax <axis = 2> (")
    assert fuse_in_float(block(over_queries)) == []


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return open_bundle(fused_bundle(tmp_path_factory.mktemp("fused") / "bundle"))


def test_the_int8_encoder_is_near_fp32_whatever_the_batch_and_threads(bundle):
    expected = OnnxEncoder(open_bundle(BUNDLE), 1).encode(PHOTOS).features[:, 0]
    together = FusedEncoder(bundle, 2).encode(PHOTOS)
    error = np.linalg.norm(together.features[:, 0] - expected, axis=1)
    assert 1e-4 < (error / np.linalg.norm(expected, axis=1)).max() < 0.05
    for name, alone in FusedEncoder(bundle, 1).encode(PHOTOS[3:4]).outputs().items():
        np.testing.assert_array_equal(getattr(together, name)[3:4], alone)


def test_the_parts_of_the_time_are_named(bundle):
    parts = FusedEncoder(bundle, 2).part_ms(PHOTOS)
    assert min(parts["int8 products"], parts["attention"], parts["ONNX Runtime and copies"]) > 0


def test_a_bundle_with_no_fused_layers_runs_on_onnx_runtime_or_says_so():
    plain = open_bundle(BUNDLE)
    assert open_cpu_encoder(plain, Settings("cpu")).name == "onnxruntime-cpu"
    with pytest.raises(gla.OptionError, match="has no fused encoder"):
        open_cpu_encoder(plain, Settings("cpu", "fused"))
