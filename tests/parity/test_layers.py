"""The check of each layer, on a tiny ViT with a ResNet's stem and a top-k, damaged at random."""

import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from gla import GlaError, ParityError
from gla.bundle.manifest import ENCODER, FUSED_AFTER, FUSED_LAYERS, GPU_ENCODER
from gla.export.fused import matching, packing
from gla.export.int8 import cpu_form, plan
from gla.export.int8.calibration import Range
from gla.export.int8.layers import Layer
from gla.export.precision import float_graphs, write_rounded
from gla.parity.layers.files import LayerCheck
from gla.parity.layers.fused import FusedFile
from gla.parity.sample import own_photos, stacked
from gla.parity.tally import Report
from tests.support.mutant_effects import first_change
from tests.support.mutants import (
    FUSED_MUTANTS,
    GRAPH_MUTANTS,
    damage_a_node,
    damage_an_operation,
    in_fused,
    in_graph,
)

PHOTOS = stacked(own_photos(32))
VIT = """
<ir_version: 10, opset_import: ["" : 20]>
vit (uint8[batch, 32, 32, 3] pixels) => (float[batch, 5, 32] features, float[batch, 5] scores)
<float grey = {127.5}, float root = {0.25}, int64[1] five = {5}, int64[3] cells = {0, 32, 16},
 int64[4] heads = {0, 16, 2, 16}, int64[3] tokens = {0, 16, 32}, int64[3] rows = {1, 1, 32},
 int64[1] last = {2}>
{
    floats = Cast <to = 1> (pixels)  centred = Sub(floats, grey)  scaled = Div(centred, grey)
    image = Transpose <perm = [0, 3, 1, 2]> (scaled)
    stem = Conv <strides = [2, 2]> (image, w_stem, b_stem)  x0 = Relu(stem)
    first = Conv <pads = [1, 1, 1, 1]> (x0, w_first, b_first)  x1 = Relu(first)
    second = Conv <pads = [1, 1, 1, 1]> (x1, w_second, b_second)
    shortcut = Conv(x0, w_shortcut)  block = Add(second, shortcut)  x2 = Relu(block)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x2)
    patches = Conv <strides = [2, 2]> (pooled, w_patches)  flat = Reshape(patches, cells)
    moved = Transpose <perm = [0, 2, 1]> (flat)  x3 = Add(moved, positions)
    n1 = LayerNormalization <epsilon = 1e-5> (x3, g1, b1)
    q0 = MatMul(n1, w_q)  k0 = MatMul(n1, w_k)  v0 = MatMul(n1, w_v)
    q1 = Reshape(q0, heads)  k1 = Reshape(k0, heads)  v1 = Reshape(v0, heads)
    q = Transpose <perm = [0, 2, 1, 3]> (q1)  k = Transpose <perm = [0, 2, 3, 1]> (k1)
    v = Transpose <perm = [0, 2, 1, 3]> (v1)
    raw = MatMul(q, k)  logits = Mul(raw, root)  weights = Softmax <axis = -1> (logits)
    mixed = MatMul(weights, v)  back = Transpose <perm = [0, 2, 1, 3]> (mixed)
    merged = Reshape(back, tokens)  out = MatMul(merged, w_out)  x4 = Add(x3, out)
    n2 = LayerNormalization <epsilon = 1e-5> (x4, g2, b2)
    up0 = MatMul(n2, w_up)  up = Add(up0, b_up)  active = Gelu <approximate = "tanh"> (up)
    down0 = MatMul(active, w_down)  down = Add(down0, b_down)  x5 = Add(x4, down)
    peaks = ReduceMax <keepdims = 0> (x5, last)  scores, best = TopK(peaks, five)
    column = Unsqueeze(best, last)  places = Expand(column, rows)
    features = GatherElements <axis = 1> (x5, places)
}"""
SHAPES = {
    **{"w_stem": [16, 3, 2, 2], "w_shortcut": [16, 16, 1, 1], "w_patches": [32, 16, 2, 2]},
    **dict.fromkeys(("w_first", "w_second"), (16, 16, 3, 3)),
    **dict.fromkeys(("b_stem", "b_first", "b_second"), (16,)),
    **dict.fromkeys(("w_q", "w_k", "w_v", "w_out"), (32, 32)),
    **dict.fromkeys(("g1", "b1", "g2", "b2", "b_down"), (32,)),
    **{"positions": [1, 16, 32], "w_up": [32, 80], "b_up": [80], "w_down": [80, 32]},
}


def exported(folder, precision):
    """The check of the files that it writes to `folder`."""
    model, random = onnx.parser.parse_model(VIT), np.random.default_rng(0)
    for node in model.graph.node:
        node.name = node.output[0]
    for name, shape in SHAPES.items():
        values = random.normal(name[0] == "g", 0.15, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    graphs = float_graphs({ENCODER: model}, precision)
    write_rounded(folder, graphs, precision, plan.calibrate(graphs[ENCODER], PHOTOS), for_gpu=True)
    return LayerCheck(SimpleNamespace(folder=folder), graphs, 1, Report(precision))


def first_fault(check, file):
    check.report.tallies.clear()
    try:
        check.fused(PHOTOS[:1]) if "fused" in file else check.graph(file, pixels=PHOTOS[:2])
        check.report.raise_on_fault()
    except ParityError as error:
        return str(error)


def with_a_sound_copy(folder, precision):
    (folder / "damaged").mkdir()
    check = exported(folder / "damaged", precision)
    return check, shutil.copytree(folder / "damaged", folder / "sound"), folder / "damaged"


@pytest.mark.parametrize(
    ("precision", "file"),
    [("fp32", ENCODER), ("fp16", ENCODER), ("int8", ENCODER), ("int8", GPU_ENCODER)],
)
def test_of_200_damaged_graphs_each_that_changes_a_layer_by_1_percent_is_caught(
    tmp_path, precision, file
):
    (check, sound, damaged), caught = with_a_sound_copy(tmp_path, precision), 0
    assert first_fault(check, file) is None
    for seed in range(200):
        model = onnx.load(sound / file)
        damage_a_node(np.random.default_rng(seed), model.graph)
        onnx.save(model, damaged / file)
        if fault := first_fault(check, file):
            assert "layer " in fault
            caught += 1
        else:
            assert (first_change(sound, damaged, file, PHOTOS[:2]) or 0) < 0.01, seed
    assert caught > 150


def test_of_200_damaged_fused_files_each_that_changes_a_layer_by_1_percent_is_caught(tmp_path):
    (check, sound, damaged), caught = with_a_sound_copy(tmp_path, "int8"), 0
    assert first_fault(check, FUSED_LAYERS) is None
    data = np.fromfile(sound / FUSED_LAYERS, np.uint8)
    assert {0, 3, 5} <= set(FusedFile(data).operations["kind"])  # int8, attention and pooling
    for seed in range(200):
        damage_an_operation(np.random.default_rng(seed), file := FusedFile(data.copy()))
        file.data.tofile(damaged / FUSED_LAYERS)
        if fault := first_fault(check, FUSED_LAYERS):
            assert "layer " in fault
            caught += 1
        else:
            assert first_change(sound, damaged, FUSED_LAYERS, PHOTOS[:1]) < 0.01, seed
    assert caught > 100


@pytest.mark.parametrize("file", [ENCODER, FUSED_LAYERS])
def test_a_mutants_effect_is_measured(tmp_path, file):
    _, sound, damaged = with_a_sound_copy(tmp_path, "int8")
    assert first_change(sound, damaged, file, PHOTOS[:1]) == 0
    in_graph(ENCODER, GRAPH_MUTANTS["mean off by 25 grey levels"][1])(damaged)
    in_fused(FUSED_MUTANTS["half the heads"][1])(damaged)
    assert first_change(sound, damaged, file, PHOTOS[:1]) > 0.01


def _times(factor):
    return lambda result: result * np.float32(factor)


@pytest.mark.parametrize(
    ("owner", "name", "spoil", "file", "message"),
    [
        (
            matching.Matching,
            "_unscaled",
            lambda r: (r[0], r[1] ** 0.9),
            FUSED_LAYERS,
            "layer mixed",
        ),
        (
            packing,
            "quantise",
            lambda r: (np.floor(r[0] / 2) * 2, r[1]),
            FUSED_LAYERS,
            "layer first",
        ),
        (packing, "_half_lengths", _times(8), FUSED_LAYERS, "layer first"),
        (cpu_form, "unsaturated_scales", _times(8), ENCODER, "int8 step over the largest weight"),
        (Layer, "rounded", lambda r: (r[0], 0 * r[1]), GPU_ENCODER, "layer first"),
        (plan.Calibration, "range", lambda r: Range(*np.divide(r, 8)), GPU_ENCODER, "int8 clips"),
        (plan.Calibration, "range", lambda r: Range(r.low * 5, r.high * 5), ENCODER, "in use"),
    ],
)
def test_a_fault_in_matching_packing_or_planning_does_not_cancel_itself(
    tmp_path, monkeypatch, owner, name, spoil, file, message
):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: spoil(right(*arguments)))
    monkeypatch.setattr(plan, "_MOST_NOISE", np.inf)
    assert message in first_fault(exported(tmp_path, "int8"), file)


def test_smoothquant_across_a_gelu_is_caught_although_the_notes_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_PASSING", (*plan._PASSING, "Gelu"))
    assert "layer active" in first_fault(exported(tmp_path, "int8"), ENCODER)


@pytest.mark.parametrize(("file", "holder"), [(ENCODER, ENCODER), (FUSED_LAYERS, FUSED_AFTER)])
def test_a_file_without_its_notes_is_refused(tmp_path, file, holder):
    check, model = exported(tmp_path, "int8"), onnx.load(tmp_path / holder)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / holder)
    assert first_fault(check, file)
    shutil.copy(tmp_path / FUSED_LAYERS, tmp_path / holder)
    with pytest.raises(GlaError, match="is no ONNX graph"):
        first_fault(check, file)
