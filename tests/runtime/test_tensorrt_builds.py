"""What NVIDIA's own software can confirm with no GPU: that engines build, and that names exist."""

import ast
import json

import onnx
import pytest

from gla import GlaError
from gla.core.artifacts import Artifact
from gla.export.half import to_half
from gla.export.int8.gpu_form import gpu_form
from gla.export.int8.plan import Plan, calibrate
from gla.photos.finding import sample_photos
from gla.photos.pixels import load_pixels
from gla.runtime.tensorrt.builder import build_engine
from gla.runtime.tensorrt.library import TensorRt
from tests.support.stored import BUNDLE, DATA, ROOT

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


@pytest.mark.slow
@pytest.mark.parametrize("graph", ["encoder.onnx", "decoder_step.onnx"])
def test_rtx_builds_the_default_model_in_both_precisions(build, default_bundle, tmp_path, graph):
    onnx.save(to_half(onnx.load(default_bundle / graph), graph), tmp_path / graph)
    full, half = (len(build(folder / graph)) for folder in (default_bundle, tmp_path))
    weights = (default_bundle / graph).stat().st_size
    assert full > 0.9 * weights
    assert 0.4 * weights < half < 0.7 * full


@pytest.mark.slow
def test_rtx_builds_the_default_encoder_in_int8(build, default_bundle, tmp_path):
    graph = onnx.load(default_bundle / "encoder.onnx")
    pixels = (load_pixels(photo, 320).square for photo in sample_photos()[:2])
    plan = Plan(graph, calibrate(graph, pixels))
    onnx.save(to_half(gpu_form(plan), "encoder"), tmp_path / "int8.onnx")
    assert 0.2 < len(build(tmp_path / "int8.onnx")) / graph.ByteSize() < 0.4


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
