"""The encoder as an ONNX graph: in ONNX Runtime, in a bundle, and through TensorRT's builder."""

import copy
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from PIL import ExifTags, Image
from torch import nn
from torchvision.ops import MultiScaleRoIAlign

import gla
from gla.bundle.reader import open_bundle
from gla.core.artifacts import Artifact
from gla.export import exporter, graphs
from gla.export.half import to_half
from gla.export.int8.plan import Plan, calibrate
from gla.export.simplify import simplify
from gla.model.encoders.boxes import UNIT
from gla.model.encoders.frcnn.pooling import SAMPLES, RoiPooling
from gla.parity.encoder import has_near_tie
from gla.parity.operators import FORBIDDEN_OPERATORS
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.protocols import Encoded
from gla.runtime.tensorrt.builder import build_engine
from gla.runtime.tensorrt.library import TensorRt
from tests.support.frcnn import (
    FEATURE_WIDTH,
    HARD_BOXES,
    assert_equal_to_stock,
    ramps,
    stock_detector,
    stock_objects,
)
from tests.support.pictures import encoded
from tests.support.tiny import make_decoder

pytestmark = pytest.mark.slow
THRESHOLD = 0.15  # among the seeded detector's scores, so that a faded photo loses objects


def run(graph, *inputs):
    session = import_onnxruntime().InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    names = (tensor.name for tensor in graph.graph.input)
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


@pytest.fixture(scope="module")
def traced(narrow):
    """Gives an encoder of a kind and its graph. Tracing is slow, so it happens once."""
    made = {}

    def trace(kind):
        if kind not in made:
            encoder = narrow(kind, score_threshold=THRESHOLD)
            made[kind] = encoder, graphs.encoder_graph(encoder)
        return copy.deepcopy(made[kind])

    return trace


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    decoder, vocabulary = make_decoder(feature_width=FEATURE_WIDTH)
    decoder_graphs = graphs.decoder_graphs(decoder, 11)

    def export(encoder, graph, precision):
        folder = tmp_path_factory.mktemp(precision) / "bundle"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(exporter, "encoder_graph", lambda *_: graph)
            patch.setattr(exporter, "decoder_graphs", lambda *_: copy.deepcopy(decoder_graphs))
            exporter.export(
                decoder, folder, precision=precision, encoder=encoder, vocabulary=vocabulary
            )
        return folder

    return export


@pytest.fixture(scope="module")
def captioner(traced, export):
    with gla.Captioner(export(*traced("vgg16"), "fp32"), device="cpu") as opened:
        yield opened


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_the_graph_equals_torchvision_at_any_batch_size(traced, photos, kind):
    encoder, graph = traced(kind)
    assert not {node.op_type for node in graph.graph.node} & FORBIDDEN_OPERATORS
    # The seeded pyramid scores many proposals almost alike, and any of those may make the cut.
    clear = photos[[not has_near_tie(encoder, photo) for photo in photos.numpy()]]
    assert len(clear) >= 4
    clear = torch.cat([clear, clear])
    for batch in (clear[:1], clear[1:4], clear[-7:], clear[:2]):
        assert_equal_to_stock(Encoded(*run(graph, batch)), stock_detector(encoder), batch)


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_rtx_builds_it_in_both_precisions(traced, tmp_path, kind):
    tensorrt = TensorRt(pytest.importorskip("tensorrt_rtx"))
    _, graph = traced(kind)
    sizes = []
    for model in (graph, to_half(graph, "encoder")):
        onnx.save(model, path := tmp_path / "encoder.onnx")
        sizes.append(len(build_engine(tensorrt, path, 32, Artifact("timing cache", "test", {}))))
    assert 0 < sizes[1] < sizes[0]


def test_exported_pooling_equals_roi_align():
    class Pooling(nn.Module):
        def __init__(self):
            super().__init__()
            self.pooling = RoiPooling(448, (4, 8, 16, 32), 7)

        def forward(self, boxes, *maps):
            return self.pooling(maps, boxes / UNIT).reshape(boxes.shape[0], -1)

    maps = {f"map{level}": ramp for level, ramp in enumerate(ramps((4, 8, 16, 32)))}
    boxes = torch.stack([HARD_BOXES, HARD_BOXES.flip(0)])
    graph = graphs.trace(Pooling(), {"boxes": boxes, **maps}, ["pooled"])
    expected = MultiScaleRoIAlign(list(maps), 7, SAMPLES)(maps, list(boxes), [(448, 448)] * 2)
    (found,) = run(graph, boxes, *maps.values())
    np.testing.assert_allclose(found, expected.reshape(2, -1), rtol=0, atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 9, 10, 11])
def test_a_photo_with_any_number_of_objects_is_captioned(narrow, captioner, photos, count):
    detector = stock_detector(narrow(score_threshold=THRESHOLD, objects=20))
    faint, strong = 0.0, 1.0
    for _ in range(12):
        contrast = (faint + strong) / 2
        photo = (116 + contrast * (photos[0].float() - 116)).byte()
        if (found := len(stock_objects(detector, photo)["scores"])) == count:
            break
        faint, strong = (contrast, strong) if found < count else (faint, contrast)
    assert found == count

    (caption,) = captioner.caption([photo.numpy()])
    assert caption.text
    assert np.isfinite(caption.score)
    assert len(caption.objects) == min(count, 10)
    assert caption.attention.shape[1] == 1 + len(caption.objects)
    np.testing.assert_allclose(caption.attention.sum(1), 1, atol=1e-5)


def test_boxes_are_upright_and_a_damaged_photo_costs_only_itself(captioner, photos):
    upright = photos[0, :96].numpy()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = encoded(np.rot90(upright), exif=exif)
    first, cut, empty, last = captioner.caption([upright, sideways[:200], b"", sideways])
    assert None not in (cut.error, empty.error)
    assert first.tokens == last.tokens
    boxes = [[found.box for found in caption.objects] for caption in (first, last)]
    np.testing.assert_allclose(*boxes, atol=1e-2)
    right, bottom = np.max(boxes[0], axis=0)[2:]
    assert bottom <= 96 < right <= 128


def test_an_fp16_bundle_has_half_layers_and_fp32_boxes(traced, export):
    folder = export(*traced("vgg16"), "fp16")
    graph = onnx.shape_inference.infer_shapes(onnx.load(folder / "encoder.onnx")).graph
    types = {tensor.name: tensor.type.tensor_type.elem_type for tensor in graph.value_info}

    def output_types(*operators):
        return {types[node.output[0]] for node in graph.node if node.op_type in operators}

    assert output_types("Conv", "Gemm") == {TensorProto.FLOAT16}
    assert output_types("GridSample", "Exp", "TopK", "Sqrt", "Min", "Max") == {TensorProto.FLOAT}
    # A cast between two steps of box arithmetic would round the boxes after all.
    rounded = {n.output[0] for n in graph.node if n.op_type == "Cast" and "/fp32" in n.input[0]}
    readers = {n.op_type for n in graph.node if rounded.intersection(n.input)}
    assert readers.isdisjoint({"Split", "Clip", "Unsqueeze"})
    rounded |= {n.output[0] for n in graph.node if n.op_type == "Reshape" and n.input[0] in rounded}
    widened = [n.output[0] for n in graph.node if n.op_type == "Cast" and n.input[0] in rounded]
    assert set(widened) <= {output.name for output in graph.output}


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_int8_spares_the_layers_that_make_the_proposals(traced, photos, kind):
    graph = simplify(traced(kind)[1])
    plan = Plan(graph, calibrate(graph, photos.numpy()))
    for layer in plan.layers.values():
        is_other = layer.node.name.startswith(("scene.", "detector.roi_heads."))
        assert plan.may_be_int8(layer) == (is_other and layer.weight.shape[2] > 4), layer.node.name


def test_an_int8_bundle_passes_the_gate_on_the_fused_kernels(traced, export):
    manifest = open_bundle(export(*traced("vgg16"), "int8")).manifest
    assert manifest.is_fused
    assert any(result["encoder"].startswith("fused") for result in manifest.parity)


@pytest.mark.parametrize("layer", ["scene.classifier.3", "detector.roi_heads.box_head.fc7"])
def test_an_fc7_past_fp16s_range_is_named(traced, export, layer):
    encoder, graph = traced("vgg16")
    (weight,) = (t for t in graph.graph.initializer if t.name == f"{layer}.weight")
    weight.CopyFrom(numpy_helper.from_array(np.full(weight.dims, 6e4, np.float32), weight.name))
    with pytest.raises(gla.ParityError, match=f"fp16 activation: .* at layer {layer}/"):
        export(encoder, graph, "fp16")


def test_layers_that_both_networks_have_are_stored_once(monkeypatch, tmp_path):
    class Three(nn.ModuleList):
        def forward(self, rows):
            return self[2](self[1](self[0](rows).relu()).relu())

    torch.manual_seed(0)
    layers = Three([first := nn.Linear(256, 256), nn.Linear(256, 256), copy.deepcopy(first)])
    rows = torch.randn(2, 256)
    layers.confidence = {}
    layers.config, trace = SimpleNamespace(image_size=1), graphs.trace
    monkeypatch.setattr(graphs, "trace", lambda module, *_: trace(module, {"rows": rows}, ["y"]))
    graph = graphs.encoder_graph(layers.requires_grad_(False))
    assert sum(len(weight.dims) == 2 for weight in graph.graph.initializer) == 2
    np.testing.assert_allclose(run(graph, rows)[0], layers(rows), atol=1e-5)

    def casts_of_weights(model):
        """Those that ONNX Runtime would run for every photo."""
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        onnxruntime.InferenceSession(to_half(model, "").SerializeToString(), options)
        kept = onnx.load(options.optimized_model_filepath).graph
        weights = {weight.name for weight in kept.initializer}
        return sum(node.op_type == "Cast" and node.input[0] in weights for node in kept.node)

    for_fp16 = simplify(graph, for_fp16=True)
    assert casts_of_weights(graph) > casts_of_weights(for_fp16) == 0
    np.testing.assert_allclose(run(for_fp16, rows)[0], layers(rows), atol=1e-5)


def test_without_a_detector_it_exports_in_fp16_and_int8(narrow, photos, tmp_path, monkeypatch):
    encoder = narrow(objects=0)
    decoder, vocabulary = make_decoder(feature_width=FEATURE_WIDTH)
    graph, decoder_graphs = graphs.encoder_graph(encoder), graphs.decoder_graphs(decoder, 1)
    monkeypatch.setattr(exporter, "encoder_graph", lambda *_: copy.deepcopy(graph))
    monkeypatch.setattr(exporter, "decoder_graphs", lambda *_: copy.deepcopy(decoder_graphs))
    options = {"encoder": encoder, "vocabulary": vocabulary}
    for precision in ("fp16", "int8"):
        exporter.export(decoder, tmp_path / precision, precision=precision, **options)
        with gla.Captioner(tmp_path / precision, device="cpu") as captioner:
            caption = captioner.caption(photos[0].numpy())
        assert (bool(caption.text), caption.objects) == (True, ())
