"""What NVIDIA's own software can confirm with no GPU: that engines build, and that names exist."""

import ast
import json

import onnx
import pytest
import torch

from gla import GlaError
from gla.benchmarks.doctor.seeded_bundle import write_seeded_bundle
from gla.bundle.manifest import DECODER_STEP, ENCODER, GPU_ENCODER
from gla.core.artifacts import Artifact
from gla.export.graphs import encoder_graph
from gla.export.int8.plan import calibrate
from gla.export.precision import float_graphs, write_rounded
from gla.export.simplify import simplify
from gla.model.encoders.configs import SiglipRegionsConfig
from gla.model.encoders.regions.encoder import CONFIDENCE, HEAD, SiglipRegions
from gla.model.encoders.regions.head import DetectionHead
from gla.model.encoders.regions.rows import names_table
from gla.model.encoders.word_rows import TABLE_AXES
from gla.parity.sample import own_photos, stacked
from gla.runtime.tensorrt.builder import build_engine
from gla.runtime.tensorrt.library import TensorRt
from tests.support.siglip import SIZES, tiny_checkpoint, tiny_config
from tests.support.stored import BUNDLE, DATA, ROOT, TINY

# The source names each TensorRT object after its class.
CLASS_OF = {
    "builder": "Builder",
    "cache": "ITimingCache",
    "config": "IBuilderConfig",
    "context": "IExecutionContext",
    "engine": "ICudaEngine",
    "network": "INetworkDefinition",
    "parser": "OnnxParser",
    "profile": "IOptimizationProfile",
    "runtime": "Runtime",
    "tensor": "ITensor",
}


@pytest.fixture(scope="module")
def build():
    tensorrt = TensorRt(pytest.importorskip("tensorrt_rtx"))
    return lambda graph: build_engine(tensorrt, graph, 32, Artifact("timing cache", "test", {}))


@pytest.fixture(scope="module", params=["detr-siglip", "siglip-regions"])
def siglip_encoder(request, tmp_path_factory):
    """An encoder at a tiny size, with the same operators, and its calibration."""
    folder = tmp_path_factory.mktemp("siglip")
    is_regions = request.param == "siglip-regions"
    encoder = make_regions_encoder(folder) if is_regions else tiny_checkpoint(folder).load_encoder()
    graph = encoder_graph(encoder)
    assert len(graph.graph.output) == (7 if is_regions else 5)
    return graph, calibrate(simplify(graph), stacked(own_photos(encoder.config.image_size)[:2]))


def make_regions_encoder(folder):
    config = SiglipRegionsConfig(scene=tiny_config(folder).scene, image_size=32, scene_size=32)
    tables = {
        name: torch.randn([SIZES[axis] for axis in axes]) for name, axes in TABLE_AXES.items()
    }
    tables |= DetectionHead(SIZES["E"], 4, SIZES["K"]).state_dict(prefix=HEAD) | {
        "noun_names": names_table([f"noun {number}" for number in range(SIZES["N"])]),
        "word_nouns": torch.randint(SIZES["N"] + 1, (43,)),
        "word_classes": torch.randint(SIZES["K"] + 1, (43, 2)),
        CONFIDENCE: torch.ones(4),
    }
    return SiglipRegions(config, tables)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "name", "narrowest"),
    [("fp32", ENCODER, "FLOAT"), ("fp16", ENCODER, "FLOAT16"), ("int8", GPU_ENCODER, "INT8")],
)
def test_rtx_builds_siglip(build, siglip_encoder, tmp_path, precision, name, narrowest):
    graph, calibration = siglip_encoder
    graphs = float_graphs({ENCODER: graph}, precision)
    write_rounded(tmp_path, graphs, precision, calibration, for_gpu=True)
    types = {tensor.data_type for tensor in onnx.load(tmp_path / name).graph.initializer}
    assert onnx.TensorProto.DataType.Value(narrowest) in types
    assert build(tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "graph",
    [
        BUNDLE / ENCODER,
        TINY / "bundle-fp16" / ENCODER,
        DATA / "format-2" / "bundle-int8" / GPU_ENCODER,
        TINY / "bundle-fp16" / DECODER_STEP,
    ],
    ids=["fp32", "fp16", "int8", "decoder step"],
)
def test_rtx_builds_detr_dinov2_and_the_decoder(build, graph):
    assert build(graph)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_rtx_builds_the_doctors_encoder(build, tmp_path, precision):
    write_seeded_bundle(tmp_path / "seeded", precision)
    assert build(tmp_path / "seeded" / ENCODER)


def test_the_parsers_own_words_are_in_the_error(build, tmp_path):
    model = onnx.load(BUNDLE / "encoder.onnx")
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Unheard"
    onnx.save(model, tmp_path / "bad.onnx")
    with pytest.raises(GlaError, match=r"could not parse .*bad\.onnx.*Unheard"):
        build(tmp_path / "bad.onnx")


@pytest.mark.parametrize("version", ["10.16.1.11", "11.4.0.106"])
def test_every_name_used_exists_in_standard_tensorrt(version):
    members = json.loads((DATA / "tensorrt_names.json").read_text())[version]
    used = []
    for source in (ROOT / "gla" / "runtime" / "tensorrt").glob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if not isinstance(node, ast.Attribute) or node.attr.startswith("__"):
                continue
            owner = getattr(node.value, "id", None) or getattr(node.value, "attr", None)
            if owner in ("trt", "api", "module"):
                assert node.attr in members
            elif (kind := CLASS_OF.get(owner, owner)) in members:
                assert node.attr in members[kind], f"{kind}.{node.attr}"
                used.append(node.attr)
    assert {"execute_async_v3", "STRONGLY_TYPED", "deserialize_cuda_engine", "get_error"} < set(
        used
    )
