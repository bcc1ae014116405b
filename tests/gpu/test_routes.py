"""Photo to caption on each GPU route, the engine cache, and what is said when a route is shut."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import gla
from tests.support.stored import BUNDLE, DATA, KEYWORD_BUNDLE, TINY, run_python

pytest.importorskip("PIL")
pytest.importorskip("onnx")
pytest.importorskip("transformers")

import onnx
from click.testing import CliRunner

from gla.benchmarks.doctor.routes import check_route
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.cli.caption import main as caption_command
from gla.cli.export import main as export_command
from gla.core.search import SearchOptions
from gla.core.shipped import shipped_checkpoint
from gla.kernels.cuda.compiler import cached_cubin
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.kernels.cuda.gpu import DeviceArray, Stream, _primary_context
from gla.model.checkpoint import load_checkpoint
from gla.parity.limits import LIMITS
from gla.photos.finding import sample_photos
from gla.photos.pixels import load_pixels
from gla.runtime import onnx_session
from gla.runtime.backends import open_gpu_stages
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.settings import Settings
from gla.runtime.tensorrt.encoder import TensorRtEncoder
from gla.runtime.tensorrt.library import load_tensorrt
from tests.support import every_option
from tests.support.agreement import assert_forced_agree
from tests.support.onnx_graphs import dequantised_types
from tests.support.pictures import encoded, pictures
from tests.support.search_rules import summary
from tests.support.tiny import kernel_arguments, reference_of

PHOTOS = pictures(5)
SHORT = {"max_length": 3, "beam_size": 2}


def texts(captioner, photos=PHOTOS):
    return [caption.text for caption in captioner.caption(photos, **SHORT)]


@pytest.fixture(scope="module")
def expected():
    return gla.Captioner(BUNDLE, "cpu").caption(PHOTOS, **SHORT)


@pytest.fixture
def stand_in(counters, tensorrt):
    return tensorrt


@pytest.fixture
def no_tensorrt(monkeypatch):
    load_tensorrt.cache_clear()
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.fixture
def cuda_provider(counters, monkeypatch, tmp_path):
    """ONNX Runtime claims to have it, and runs the graph on the CPU with the same options."""
    onnxruntime = onnx_session.import_onnxruntime()
    state = SimpleNamespace(starts=True, asked=[], optimised=tmp_path / "optimised.onnx")

    class FallsBackSilently(onnxruntime.InferenceSession):
        def __init__(self, graph, options=None, providers=(), **_):
            state.asked.extend(providers)
            if providers and providers != ["CPUExecutionProvider"]:
                options.optimized_model_filepath = str(state.optimised)
            super().__init__(graph, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return ["CUDAExecutionProvider"] * state.starts + super().get_providers()

    available = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", FallsBackSilently)
    return state


def kinds(stand_in):
    return [kind for kind, _ in stand_in.events]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 5e-2)])
@pytest.mark.parametrize("encoder", ["auto", "cpu"])
def test_a_gpu_route_gives_the_cpus_captions(tensorrt, expected, encoder, precision, tolerance):
    with gla.Captioner(TINY / f"bundle-{precision}", encoder=encoder, batch_size=2) as captioner:
        found, backend = captioner.caption(PHOTOS, **SHORT), captioner.backend
    assert ("tensorrt" in backend.encoder) == (encoder == "auto")
    assert (backend.decoder, backend.device, backend.precision) == (
        "fused-cuda",
        "cuda:0",
        precision,
    )
    assert [c.text for c in found] == [c.text for c in expected]
    assert [c.score for c in found] == pytest.approx([c.score for c in expected], abs=tolerance)
    if precision == "fp32":
        assert [[o.label for o in c.objects] for c in found] == [
            [o.label for o in c.objects] for c in expected
        ]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_engine_has_half_layers_only_in_fp16(is_emulated, tensorrt, gpu, precision):
    if is_emulated:
        pytest.skip("needs an NVIDIA GPU: only a real engine has layers to inspect")
    encoder = TensorRtEncoder(open_bundle(TINY / f"bundle-{precision}"), gpu, 2)
    with gpu.current():
        inspect = encoder._engine.engine.create_engine_inspector
        layers = inspect().get_engine_information(tensorrt.LayerInformationFormat.JSON)
        del inspect
    assert any(name in layers for name in ("Half", "FP16")) == (precision == "fp16")


def test_eight_threads_with_batches_of_their_own_get_the_serial_results(tensorrt, expected):
    with gla.Captioner(BUNDLE, "cuda", batch_size=1) as captioner, ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda i: texts(captioner, PHOTOS[i % 4 : i % 4 + 2]), range(8)))
    assert found == [[c.text for c in expected[i % 4 : i % 4 + 2]] for i in range(8)]


def test_every_search_option_reaches_the_kernels():
    with gla.Captioner(BUNDLE, "cuda", encoder="cpu") as captioner:
        found = captioner.caption(every_option.PHOTOS, **every_option.EVERY_OPTION)
    assert every_option.texts_of(found) == every_option.expected_texts()


def test_features_stay_on_the_device_and_the_next_batch_uploads_during_the_engine(
    stand_in, counters, monkeypatch
):
    upload = Stream.upload

    def recording(stream, address, source):
        if source.ndim > 2:
            stand_in.events.append(("upload", source.shape))
        upload(stream, address, source)

    with gla.Captioner(BUNDLE, "cuda", batch_size=2) as captioner:
        texts(captioner)
        monkeypatch.setattr(Stream, "upload", recording)
        monkeypatch.delattr(DeviceArray, "__array__")
        stand_in.events.clear()
        allocations = counters.allocations
        texts(captioner)
        assert kinds(stand_in) == ["upload", "upload", "execute", "upload", "execute", "execute"]
        assert counters.allocations == allocations
    assert (counters.live_bytes, counters.live_objects) == (0, 0)


def test_the_engine_is_built_once_without_tf32_and_timings_are_kept(stand_in, caplog):
    for batch_size in (2, 2, 4):
        gla.Captioner(BUNDLE, "cuda", batch_size=batch_size).close()
    assert [detail for kind, detail in stand_in.events if kind == "build"] == [
        {"tf32": False, "timings": b""},
        {"tf32": False, "timings": b"timed;"},
    ]
    assert "building the TensorRT engine, once, because the cache has none" in caplog.text
    assert "the cached one has largest batch 2 and this run has 4" in caplog.text


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"TensorRT": "10.0"}, "the cached one has TensorRT 10.0 and this run has"),
        ({"GPU architecture": "sm_75"}, "has GPU architecture sm_75 and this run has sm_90"),
        ({"sha256": "0"}, "the cached one is damaged"),
    ],
)
def test_a_stale_engine_is_rebuilt_saying_why_and_never_loaded(
    stand_in, tmp_path, caplog, change, reason
):
    gla.Captioner(BUNDLE, "cuda").close()
    (record,) = (tmp_path / "cache" / "tensorrt-engines").glob("*/*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    stand_in.events.clear()
    gla.Captioner(BUNDLE, "cuda").close()
    assert kinds(stand_in) == ["build", "deserialize", *["execute"] * 3]  # the probe
    assert reason in caplog.text


def test_a_read_only_cache_serves_and_a_stale_one_shows_both_versions(
    stand_in, monkeypatch, caplog, expected
):
    def read_only(*_):
        raise OSError(30, "Read-only file system")

    gla.Captioner(BUNDLE, "cuda").close()
    monkeypatch.setattr("gla.core.artifacts.write_atomically", read_only)
    caplog.clear()
    gla.Captioner(BUNDLE, "cuda").close()
    assert not caplog.text
    monkeypatch.setattr(stand_in, "__version__", "12.0")
    load_tensorrt.cache_clear()
    with gla.Captioner(BUNDLE, "cuda") as captioner:
        assert texts(captioner) == [c.text for c in expected]
    (message,) = (m for m in caplog.messages if m.startswith("cannot save the TensorRT engine"))
    assert all(part in message for part in ("Read-only", "11.0.0.emulated", "12.0"))


def test_an_engine_that_does_not_fit_names_the_batch_size_to_try(stand_in, counters):
    counters.byte_limit = 40 * stand_in.ACTIVATION_BYTES_A_PHOTO
    with pytest.raises(
        gla.GlaError, match=r"encoder at a batch of 64; try --batch-size 32 .*OutOfMemory"
    ):
        gla.Captioner(BUNDLE, "cuda", batch_size=64)
    assert counters.live_bytes == 0


def test_a_refusal_by_tensorrt_is_raised_with_its_log(stand_in, counters, monkeypatch):
    def refusing(context, _):
        return stand_in._fail(context._engine.logger, "Cask convolution execution", False)

    monkeypatch.setattr(stand_in.IExecutionContext, "execute_async_v3", refusing)
    with pytest.raises(gla.GlaError, match="run the encoder: Cask convolution") as refusal:
        gla.Captioner(BUNDLE, "cuda")
    assert (bool(refusal.traceback), counters.live_bytes) == (True, 0)


@pytest.mark.parametrize("part", ["builder", "runtime"])
def test_a_tensorrt_that_finds_no_device_is_one_line_with_its_log(
    stand_in, monkeypatch, tmp_path, part
):
    if part == "runtime":
        gla.Captioner(BUNDLE, "cuda").close()
    monkeypatch.setattr(stand_in, "has_device", False)
    (tmp_path / "photo.png").write_bytes(encoded(PHOTOS[0]))
    arguments = [str(tmp_path / "photo.png"), "--bundle", str(BUNDLE), "--device", "cuda"]
    result = CliRunner().invoke(caption_command, arguments, catch_exceptions=False)
    assert result.exit_code == 1
    assert result.stderr.endswith(f"start its {part}: CUDA initialization failure with error: 35\n")


def test_refused_timings_are_replaced(stand_in, monkeypatch, caplog):
    for batch_size in (1, 2):
        gla.Captioner(BUNDLE, "cuda", batch_size=batch_size).close()
    monkeypatch.setattr(stand_in, "refused_timings", b"timed;timed;")
    for batch_size, is_refused in ((3, True), (4, False)):
        caplog.clear()
        gla.Captioner(BUNDLE, "cuda", batch_size=batch_size).close()
        assert ("Timing cache header mismatch" in caplog.text) == is_refused


@pytest.fixture(params=["context", "decoder", "engine", "build"])
def fault(request, stand_in, counters, monkeypatch):
    """Makes one step of starting the GPU fail, and gives a part of the reason."""
    if request.param == "context":
        _primary_context.cache_clear()
        counters.context_error = 999
        return "cuda:0 cannot be started"
    if request.param == "build":
        monkeypatch.setattr(
            stand_in.Builder,
            "build_serialized_network",
            lambda builder, *_: stand_in._fail(builder._logger, "no tactic"),
        )
        return "no tactic"
    counters.byte_limit = (
        20_000 if request.param == "decoder" else 32 * stand_in.ACTIVATION_BYTES_A_PHOTO + 300_000
    )
    return "out of memory"


def test_auto_passes_over_a_gpu_that_fails_to_start(fault, counters, caplog, expected):
    with pytest.raises(gla.GlaError, match=fault):
        gla.Captioner(BUNDLE, "cuda")
    with pytest.raises(gla.GlaError, match=fault):
        open_gpu_stages(open_bundle(BUNDLE), Settings())  # as the parity gate does
    assert texts(gla.Captioner(BUNDLE)) == [c.text for c in expected]
    (warning,) = (line for line in caplog.messages if line.startswith("using the CPU although"))
    assert fault in warning
    assert (counters.live_bytes, counters.live_objects) == (0, 0)


def test_auto_frees_a_failed_engine_and_tries_the_cuda_provider(
    stand_in, counters, cuda_provider, caplog, expected
):
    with gla.Captioner(BUNDLE, encoder="cpu"):
        for_the_decoder = counters.live_bytes
    # Enough for the engine, but not for all of its buffers.
    counters.byte_limit = for_the_decoder + 32 * stand_in.ACTIVATION_BYTES_A_PHOTO + 250_000
    with gla.Captioner(BUNDLE) as captioner:
        assert (captioner.backend.encoder, counters.live_bytes) == (
            "onnxruntime-cuda",
            for_the_decoder,
        )
        assert texts(captioner) == [c.text for c in expected]
    assert "CUDA provider, because the GPU is out of memory in the encoder" in caplog.text


def test_auto_does_not_pass_over_a_bad_bundle(stand_in, monkeypatch, caplog):
    monkeypatch.setattr(stand_in.ICudaEngine, "get_tensor_shape", lambda *_: (-1, 3))
    with pytest.raises(gla.GlaError, match="features is not the manifest's"):
        gla.Captioner(BUNDLE)
    assert "using the CPU" not in caplog.text


def corrupt_features(stand_in, monkeypatch, change, only_fp16=False):
    start = stand_in.ICudaEngine.__init__

    def corrupted(engine, logger, graph, profile):
        start(engine, logger, graph, profile)
        types = {weight.data_type for weight in onnx.load_from_string(graph).graph.initializer}
        if only_fp16 and onnx.TensorProto.FLOAT16 not in types:
            return
        run = engine.session.run
        engine.session.run = lambda *inputs: (lambda first, *rest: [change(first), *rest])(
            *run(*inputs)
        )

    monkeypatch.setattr(stand_in.ICudaEngine, "__init__", corrupted)


def cached_engines(tmp_path):
    return list((tmp_path / "cache" / "tensorrt-engines").glob("*/*.bin"))


@pytest.mark.parametrize("bundle", [KEYWORD_BUNDLE, BUNDLE], ids=["with a probe", "with none"])
@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda rows: rows * 1.01, "at batch 1: its scene row is off"),
        (lambda rows: rows * np.array([1] + [1.01] * 10)[:, None], "at batch 1: only 0 of"),
        (lambda rows: rows * (np.arange(len(rows)) < 4)[:, None, None], "at batch 5: its scene"),
    ],
)
def test_a_wrong_engine_is_refused_and_neither_cached_nor_built_again(
    stand_in, counters, monkeypatch, tmp_path, caplog, bundle, change, fault
):
    corrupt_features(stand_in, monkeypatch, change)
    with pytest.raises(gla.GlaError, match=f"does not give the reference's outputs {fault}"):
        gla.Captioner(bundle, "cuda", batch_size=5)
    assert gla.Captioner(bundle, batch_size=5).backend.device == "cpu"
    assert fault in caplog.messages[-1]
    assert (kinds(stand_in).count("build"), cached_engines(tmp_path)) == (1, [])
    assert (counters.live_bytes, counters.live_objects) == (0, 0)


@pytest.mark.parametrize("bundle", [TINY / "bundle-fp16", DATA / "format-2" / "bundle-int8"])
def test_a_wrong_fp16_engine_gives_way_to_fp32_and_each_start_says_so(
    stand_in, monkeypatch, tmp_path, caplog, expected, bundle
):
    corrupt_features(stand_in, monkeypatch, lambda rows: rows * 1.6, only_fp16=True)
    for _ in range(2):
        caplog.clear()
        with gla.Captioner(bundle, "cuda", batch_size=2) as captioner:
            assert captioner.backend.encoder.endswith("-fp32")
            assert texts(captioner, PHOTOS[:1]) == [expected[0].text]
        assert "encoding in fp32 in place of fp16, because" in caplog.text
    assert (kinds(stand_in).count("build"), len(cached_engines(tmp_path))) == (2, 1)


def test_the_cuda_provider_must_pass_the_probe_too(cuda_provider, monkeypatch):
    encode = OnnxEncoder.encode

    def wrong(*arguments):
        found = encode(*arguments)
        return found._replace(features=found.features * 1.01)

    monkeypatch.setattr(OnnxEncoder, "encode", wrong)
    with pytest.raises(gla.GlaError, match="onnxruntime-cuda does not give the reference's"):
        gla.Captioner(KEYWORD_BUNDLE, encoder="onnx-cuda")


@pytest.mark.parametrize("encoder", ["tensorrt", "onnx-cuda", "cpu"])
def test_keywords_and_confidence_come_through_every_route(request, is_emulated, tensorrt, encoder):
    if is_emulated:
        request.getfixturevalue("cuda_provider")
    expected = gla.Captioner(KEYWORD_BUNDLE, "cpu").caption(PHOTOS, **SHORT)
    with gla.Captioner(KEYWORD_BUNDLE, "cuda", encoder=encoder, batch_size=2) as captioner:
        found = captioner.caption(PHOTOS, **SHORT)
    assert [c.keywords for c in found] == [c.keywords for c in expected] != [()] * len(PHOTOS)
    assert [c.confidence for c in found] == pytest.approx([c.confidence for c in expected], 1e-3)


def test_an_int8_bundle_for_cpus_names_the_command_that_makes_a_gpus(caplog):
    bundle = DATA / "format-3" / "fused-int8"
    with pytest.raises(gla.GlaError, match=r"^.* for CPUs only; .*gla-fetch --device cuda.*$"):
        gla.Captioner(bundle, "cuda")
    assert gla.Captioner(bundle).backend.device == "cpu"
    assert "gla-fetch --device cuda" in caplog.text


def test_with_no_bundle_named_a_failing_gpu_gives_way_to_the_cpus_own_bundle(
    fault, monkeypatch, caplog
):
    stored = {"fp16": TINY / "bundle-fp16", "int8": DATA / "format-3" / "fused-int8"}
    monkeypatch.delenv("GLA_BUNDLE", raising=False)
    monkeypatch.setattr("gla.zoo.choosing.shipped_bundle", lambda _, kind, **__: stored[kind])
    backend = gla.Captioner().backend
    assert (backend.device, backend.precision) == ("cpu", "int8")
    (warning,) = (line for line in caplog.messages if line.startswith("using the CPU although"))
    assert fault in warning


def test_fp16_overflow_in_the_engine_names_the_stage(stand_in, monkeypatch):
    gla.Captioner(TINY / "bundle-fp16", "cuda").close()  # it passes the probe, and is cached
    corrupt_features(stand_in, monkeypatch, lambda features: np.full_like(features, np.inf))
    with (
        gla.Captioner(TINY / "bundle-fp16", "cuda") as captioner,
        pytest.raises(gla.PhotoError, match=r"the encoder gave NaN or infinity.*fp16"),
    ):
        captioner.caption(PHOTOS[0])


@pytest.fixture
def export(checkpoint_folder, tmp_path, monkeypatch):
    """gla-export --tensorrt, with the stored bundle's graphs in place of a slow trace."""
    encoder, *decoder = (
        onnx.load(BUNDLE / f"{n}.onnx") for n in ("encoder", "decoder_prepare", "decoder_step")
    )
    monkeypatch.setattr("gla.export.exporter.encoder_graph", lambda *_: encoder)
    monkeypatch.setattr("gla.export.exporter.decoder_graphs", lambda *_: decoder)
    (tmp_path / "photo.png").write_bytes(encoded(PHOTOS[0]))
    arguments = [
        checkpoint_folder,
        "-o",
        tmp_path / "out",
        "--photos",
        tmp_path / "photo.png",
        "--tensorrt",
    ]
    return lambda: CliRunner().invoke(
        export_command, list(map(str, arguments)), catch_exceptions=False
    )


def test_export_builds_and_checks_the_engine_that_the_first_run_then_finds(
    tensorrt, export, tmp_path, caplog
):
    assert export().exit_code == 0
    cpu, _, gpu = json.loads((tmp_path / "out" / "manifest.json").read_text())["parity"]
    assert (cpu["encoder"], gpu["decoder"]) == ("onnxruntime-cpu", "fused-cuda")
    of_gpu = {c["what"]: c["value"] for c in cpu["results"] if c["subject"] == gpu["encoder"]}
    assert of_gpu["largest scene row error"] < 1e-5
    caplog.clear()
    gla.Captioner(tmp_path / "out", "cuda").close()
    assert "building" not in caplog.text


def test_a_wrong_engine_fails_the_gate(stand_in, export, tmp_path, monkeypatch):
    corrupt_features(stand_in, monkeypatch, lambda features: features * 1.01)
    assert "does not give the reference's outputs" in export().stderr
    assert not (tmp_path / "out").exists()


def test_cuda_without_tensorrt_says_what_to_install(no_tensorrt):
    with pytest.raises(gla.GlaError, match=r"TensorRT cannot be imported.*make gpu.*--encoder"):
        gla.Captioner(BUNDLE, "cuda")
    with pytest.raises(gla.GlaError, match="there is no cuda:99"):
        gla.Captioner(BUNDLE, "cuda:99")


def test_auto_says_why_it_passed_over_a_gpu(counters, no_tensorrt, caplog):
    assert gla.Captioner(BUNDLE).backend.device == "cpu"
    assert (
        "using the CPU although there is a GPU, because TensorRT cannot be imported" in caplog.text
    )


def test_the_cpu_build_of_onnx_runtime_has_no_cuda_provider(counters):
    with pytest.raises(gla.GlaError, match="has no CUDA provider"):
        gla.Captioner(BUNDLE, encoder="onnx-cuda")


def test_the_cuda_provider_is_used_only_if_it_really_starts(no_tensorrt, cuda_provider, expected):
    with gla.Captioner(BUNDLE) as captioner:
        assert (captioner.backend.encoder, captioner.backend.decoder) == (
            "onnxruntime-cuda",
            "fused-cuda",
        )
        assert texts(captioner) == [c.text for c in expected]
    options = {"device_id": 0, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    assert cuda_provider.asked == [("CUDAExecutionProvider", options), "CPUExecutionProvider"]
    cuda_provider.starts = False
    with pytest.raises(gla.GlaError, match="CUDA provider did not start"):
        gla.Captioner(BUNDLE, encoder="onnx-cuda")


def test_the_cuda_provider_leaves_an_int8_graphs_biases_in_float(cuda_provider):
    gla.Captioner(DATA / "format-2" / "bundle-int8", encoder="onnx-cuda").close()
    assert "int32" not in dequantised_types(cuda_provider.optimised)


@pytest.mark.parametrize("encoder", ["tensorrt", "onnx-cuda"])
def test_the_doctor_passes_a_sound_route(request, is_emulated, tensorrt, encoder):
    if is_emulated:
        request.getfixturevalue("cuda_provider")
    status, detail = check_route(Settings("cuda", encoder))
    assert status == "ok", detail
    assert detail.count("decoder fused-cuda") == 2


def test_the_doctor_fails_a_wrong_engine(stand_in, monkeypatch):
    corrupt_features(stand_in, monkeypatch, lambda features: features * 1.01)
    assert check_route(Settings("cuda", "tensorrt")).status == "FAILED"


def test_the_doctor_says_what_to_install(no_tensorrt):
    status, detail = check_route(Settings("cuda", "tensorrt"))
    assert (status, "make gpu" in detail) == ("cannot run", True)


def test_an_engine_may_find_no_objects(tensorrt, bundle_copy):
    model = onnx.load(bundle_copy / "encoder.onnx")
    graph, make_node = model.graph, onnx.helper.make_node
    for name, value in (("none", 0), ("objects_axis", 1)):
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([value]), name))
    for output in graph.output[2:]:
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [f"all_{name}" if name == output.name else name for name in names]
        inputs = [f"all_{output.name}", "none", "none", "objects_axis"]
        graph.node.append(make_node("Slice", inputs, [output.name]))
        output.type.tensor_type.shape.dim[1].dim_value = 0
    del graph.value_info[:]
    onnx.save(model, bundle_copy / "encoder.onnx")
    seal(bundle_copy, open_bundle(BUNDLE).manifest)
    with gla.Captioner(bundle_copy, "cuda") as captioner:
        found = captioner.caption(PHOTOS[0], **SHORT)
    assert (found.text, found.objects) == (texts(gla.Captioner(BUNDLE, "cpu"))[0], ())


def test_with_no_home_folder_nothing_is_cached(stand_in, monkeypatch, caplog, expected):
    def homeless():
        raise gla.GlaError("there is no home folder")

    cubin = cached_cubin("sm_90")
    monkeypatch.setattr("gla.kernels.cuda.decoder.cached_cubin", lambda _: cubin)
    monkeypatch.setattr("gla.core.artifacts.cache_folder", homeless)
    with gla.Captioner(BUNDLE, "cuda") as captioner:
        assert texts(captioner) == [c.text for c in expected]
    assert "cannot save the TensorRT engine, because there is no home folder" in caplog.text


@pytest.mark.parametrize(
    ("device", "prelude", "environment", "status", "message"),
    [
        ("cuda", "", {"CUDA_VISIBLE_DEVICES": ""}, 1, "finds no usable GPU"),
        ("auto", "", {"CUDA_VISIBLE_DEVICES": ""}, 0, "on cpu in fp32"),
        ("cuda", "sys.modules['pycuda'] = None", {}, 1, "pycuda cannot be imported"),
        ("cuda", "", {"PATH": "", "HOME": "/proc/none"}, 0, "decoder fused-cuda"),
    ],
)
def test_the_command_says_what_ran_or_what_is_missing(
    tmp_path, device, prelude, environment, status, message
):
    (tmp_path / "photo.png").write_bytes(encoded(PHOTOS[0]))
    code = f"import sys\n{prelude}\nfrom gla.cli.caption import main\nmain()"
    arguments = [
        tmp_path / "photo.png",
        "--bundle",
        BUNDLE,
        "--device",
        device,
        "--encoder-backend",
        "cpu",
    ]
    _, errors = run_python(code, *arguments, status=status, **environment)
    (line,) = errors.splitlines()
    assert message in line


def test_a_forked_child_is_refused_and_leaves_the_parents_gpu_alone():
    out, _ = run_python(
        """
        import os, sys, numpy, gla
        captioner = gla.Captioner(sys.argv[1], "cuda", encoder="cpu")
        if not os.fork():
            try:
                gla.Captioner(sys.argv[1], "cuda", encoder="cpu")
            except gla.GlaError as error:
                sys.exit(print(error))
        print(os.wait()[1], captioner.caption(numpy.zeros((9, 9), "uint8"), max_length=2).error)
        """,
        BUNDLE,
    )
    assert out.splitlines() == [
        "CUDA was started before fork and cannot be used here; start workers with 'spawn'",
        "0 None",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_kernels_give_the_references_tokens_on_a_trained_model(gpu, default_bundle, precision):
    model, bundle = load_checkpoint(shipped_checkpoint("coco-small")), open_bundle(default_bundle)
    pixels = np.stack(
        [load_pixels(p, bundle.manifest.image_size).square for p in sample_photos()[2:4]]
    )
    features, mask, *_ = OnnxEncoder(bundle, 2).encode(pixels)
    fused = FusedCudaDecoder(
        *kernel_arguments(model.decoder, model.vocabulary, mask.shape[1], precision), gpu
    )
    reference, best = (
        reference_of(model.decoder, model.vocabulary),
        SearchOptions.of({"n_best": 1}, model.search_defaults),
    )
    assert summary(fused.search(features, mask, best)) == summary(
        reference.search(features, mask, best)
    )
    words = np.array(
        [
            [model.vocabulary.start, *beam[0].tokens[:5]]
            for beam in reference.search(features, mask, best)
        ]
    )
    forced = (side.force(features, mask, words) for side in (reference, fused))
    assert_forced_agree(*forced, LIMITS[precision])
