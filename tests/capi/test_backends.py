"""The CUDA decoder, the choice of providers, and what is said of a part that is missing."""

import ctypes
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.capi.binding import Captioner, Refusal, assert_same
from tests.capi.builds import in_own_process, run
from tests.capi.bundles import STORED, edit_manifest
from tests.gpu.emulation.build import HOOK, counters
from tests.support.pictures import pictures
from tests.support.stored import BUNDLE, DATA, KEYWORD_BUNDLE

pytestmark = pytest.mark.usefixtures("release")
PHOTOS = pictures(5)
SHORT = {"max_length": 3, "beam_size": 2}
CUDA_DECODER = {"device": "GLA_DEVICE_CUDA", "encoder": "GLA_ENCODER_CPU"}
GPU_ROUTES = [
    {"device": "GLA_DEVICE_CUDA"},
    {"decoder": "GLA_DECODER_CUDA"},
    {"encoder": "GLA_ENCODER_CUDA"},
    {"encoder": "GLA_ENCODER_TENSORRT"},
]


def check_the_cpus_results():
    for bundle in STORED:
        as_the_gpu_runs_it = bundle
        if bundle.name == "bundle-int8":
            as_the_gpu_runs_it = shutil.copytree(bundle, Path(os.environ["GLA_CACHE_DIR"], "fp16"))
            edit_manifest(as_the_gpu_runs_it, precision="fp16")
        tolerance = 1e-3 if bundle.name == "bundle-fp32" else 5e-2
        with Captioner(as_the_gpu_runs_it) as cpu, Captioner(bundle, **CUDA_DECODER) as gpu:
            assert (gpu.info["encoder"], gpu.info["decoder"]) == ("onnxruntime-cpu", "fused-cuda")
            assert_same(gpu.caption(PHOTOS, **SHORT), cpu.caption(PHOTOS, **SHORT), tolerance)

    searches = [{"beam_size": beam, "max_length": 5 - beam} for beam in (1, 3, 2, 1)]
    calls = [([photo], search) for photo, search in zip(PHOTOS, searches, strict=False)]
    merging = Captioner(batch_size=4, batch_wait_us=60_000_000, **CUDA_DECODER)
    with Captioner() as cpu, ThreadPoolExecutor(4) as pool:
        for found, (photo, search) in zip(
            pool.map(lambda call: merging.caption(call[0], **call[1]), calls), calls, strict=True
        ):
            assert_same(found, cpu.caption(photo, **search), 1e-3)
        pool.submit(merging.close).result()


def test_the_cuda_decoder_gives_the_cpus_results_emulated(stand_in_driver):
    in_own_process(check_the_cpus_results, **stand_in_driver)


def test_the_cuda_decoder_gives_the_cpus_results_on_a_gpu():
    if not Path("/dev/nvidiactl").exists():
        pytest.skip("needs an NVIDIA GPU")
    in_own_process(check_the_cpus_results)


def check_search_options():
    state, photo = counters(), PHOTOS[:1]
    controls = {"no_repeat_ngram_size": 1, "min_length": 3, "prefix": "w7", **SHORT}
    with Captioner() as cpu, Captioner(**CUDA_DECODER) as gpu:
        said = cpu.caption(photo, **controls)[0].captions[0].words
        bans = ({"banned_words": [word]} for word in said[1:])
        for change in ({}, *bans, {"prefix": "w3"}, {"no_repeat_ngram_size": 0}, {}):
            assert_same(*(side.caption(photo, **controls | change) for side in (gpu, cpu)), 1e-3)
        expected = gpu.caption(photo, **SHORT)
    assert (state.graph_nodes, state.programmatic_edges) == (15, 0)

    os.environ["GLA_DEPENDENT_LAUNCH"] = "1"
    with Captioner(**CUDA_DECODER) as gpu:
        state.before_kernel = HOOK(lambda: ctypes.CDLL("libcuda.so.1").cuCtxSynchronize())
        assert gpu.caption(photo, **SHORT) == expected
    assert state.programmatic_edges == 14
    for capability, refusal in ((75, "GLA_DEPENDENT_LAUNCH needs sm_90"), (70, "older than sm_75")):
        state.compute_capability = capability
        with pytest.raises(Refusal, match=f"GLA_UNAVAILABLE: .*{refusal}"):
            Captioner(**CUDA_DECODER)


def test_graphs_follow_the_options_and_the_gpu(stand_in_driver):
    in_own_process(check_search_options, **stand_in_driver)


def check_memory():
    state, one = counters(), {"beam_size": 1, "max_length": 1}
    with Captioner(**CUDA_DECODER) as gpu:
        expected = gpu.caption(PHOTOS[:1], **SHORT)
        before = (state.allocations, state.graph_launches + 1, state.downloads + 1)
        assert gpu.caption(PHOTOS[:1], **SHORT) == expected
        assert (state.allocations, state.graph_launches, state.downloads) == before

        state.byte_limit = state.live_bytes
        assert {result.status for result in gpu.caption(PHOTOS[:4])} == {"GLA_OUT_OF_MEMORY"}
        assert gpu.caption(PHOTOS[:1], **SHORT) == expected
        assert gpu.caption(PHOTOS[:1], **one)[0].status == "GLA_OK"
    assert (state.live_bytes, state.live_objects) == (0, 0)

    state.byte_limit = 60_000  # part of the weights
    with pytest.raises(Refusal, match="GLA_OUT_OF_MEMORY: the GPU is out of memory"):
        Captioner(**CUDA_DECODER)
    assert (state.live_bytes, state.live_objects) == (0, 0)


def test_a_search_is_one_graph_and_one_copy_and_gpu_memory_is_all_returned(stand_in_driver):
    in_own_process(check_memory, **stand_in_driver)


def check_a_capture_in_another_thread():
    cuda, stream, graph = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    global_mode = ctypes.c_int(0)
    assert cuda.cuCtxPushCurrent_v2(None) == cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
    assert cuda.cuStreamBeginCapture_v2(stream, global_mode) == 0

    def caption():
        with Captioner(KEYWORD_BUNDLE, device="GLA_DEVICE_CUDA") as gpu:
            found = gpu.caption(PHOTOS[:2], **SHORT)
        mode = ctypes.c_int(0)
        cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        assert mode.value == global_mode.value  # the caller's thread has its own mode back
        return found

    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(caption).result()
    assert cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    with Captioner(KEYWORD_BUNDLE) as cpu:
        assert_same(found, cpu.caption(PHOTOS[:2], **SHORT), 1e-3)


def check_encoding_goes_on_during_a_search():
    batches = threading.Semaphore(0)

    def count(message):
        if message.startswith("running a batch"):
            batches.release()

    def hold_the_first_search():
        if not overlapped:
            overlapped.append(all(batches.acquire(timeout=600) for _ in range(2)))

    overlapped, hook = [], HOOK(hold_the_first_search)
    options = {"device": "GLA_DEVICE_CUDA", "log_level": "GLA_LOG_DEBUG"}
    with Captioner(on_log=count, batch_size=2, **options) as gpu, Captioner() as cpu:
        counters().before_kernel = hook
        assert_same(gpu.caption(PHOTOS, **SHORT), cpu.caption(PHOTOS, **SHORT), 1e-3)
    assert overlapped == [True]


@pytest.mark.parametrize(
    "check", [check_a_capture_in_another_thread, check_encoding_goes_on_during_a_search]
)
def test_the_gpu_is_shared(stand_in_driver, stand_in_onnxruntime, check):
    in_own_process(check, **stand_in_onnxruntime, **stand_in_driver)


def test_an_int8_bundle_for_cpus_is_no_gpu_encoder():
    for route in [{"encoder": "GLA_ENCODER_CUDA"}, {"encoder": "GLA_ENCODER_TENSORRT"}]:
        with pytest.raises(Refusal, match=r"UNAVAILABLE: .* CPUs only; .* gla-fetch --device cuda"):
            Captioner(DATA / "format-3" / "fused-int8", **route)


def check_no_gpu():
    for route in GPU_ROUTES:
        with pytest.raises(Refusal, match=r"GLA_UNAVAILABLE: .*NVIDIA driver"):
            Captioner(**route)
    assert Captioner().caption(PHOTOS[:1])[0].status == "GLA_OK"


def test_a_missing_driver_or_gpu_is_an_error_on_every_route(stand_in_driver):
    in_own_process(check_no_gpu, CUDA_VISIBLE_DEVICES="")
    in_own_process(check_no_gpu, CUDA_VISIBLE_DEVICES="", **stand_in_driver)


def check_no_provider():
    for route in [GPU_ROUTES[0], *GPU_ROUTES[2:]]:
        with pytest.raises(Refusal, match=r"GLA_UNAVAILABLE: .* cannot start its \w+ provider"):
            Captioner(**route)
    with pytest.raises(Refusal, match="GLA_UNAVAILABLE: there is no GPU 1; the driver sees 1"):
        Captioner(gpu_index=1, **CUDA_DECODER)
    assert (counters().live_bytes, counters().live_objects) == (0, 0)
    assert not Path(os.environ["GLA_CACHE_DIR"]).exists()


def test_the_real_cpu_build_of_onnx_runtime_is_no_gpu_encoder(stand_in_driver):
    in_own_process(check_no_provider, **stand_in_driver)


def check_providers():
    record = Path(os.environ["STAND_IN_RECORD"])
    bundle = shutil.copytree(BUNDLE, record.with_name("bundle"))
    shutil.copy(bundle / "encoder.onnx", bundle / "encoder_tensorrt.onnx")
    edit_manifest(bundle, format_version=2, untrained=False)

    def opened(providers, **options):
        os.environ["STAND_IN_PROVIDERS"] = providers
        record.write_text("")
        with Captioner(bundle, **options) as captioner:
            assert captioner.caption(PHOTOS[:1], **SHORT)[0].status == "GLA_OK"
        return captioner, record.read_text().splitlines()

    os.environ.pop("NVIDIA_TF32_OVERRIDE", None)
    captioner, asked = opened("TensorRT CUDA", device="GLA_DEVICE_CUDA")
    assert captioner.info["encoder"] == "onnxruntime-tensorrt"
    assert captioner.info["decoder"] == "fused-cuda"
    assert asked.index("provider=TensorRT") < asked.index("provider=CUDA")
    assert {"graph=encoder_tensorrt.onnx", "trt_profile_max_shapes=pixels:32x48x48x3"} < set(asked)
    assert "NVIDIA_TF32_OVERRIDE=0" in captioner.warnings[0]
    assert captioner.info["tf32"] == 1

    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    tensorrt = {"encoder": "GLA_ENCODER_TENSORRT"}
    captioner, asked = opened("TensorRT CUDA", **tensorrt)
    assert (captioner.warnings, captioner.info["tf32"]) == ([], 0)
    assert captioner.info["decoder"] != "fused-cuda"
    cache = Path(dict(line.split("=") for line in asked)["trt_engine_cache_path"]).parent
    opened("TensorRT CUDA", batch_size=2, **tensorrt)
    assert cache.is_relative_to(os.environ["GLA_CACHE_DIR"])
    assert len(list(cache.parent.iterdir())) == 3  # TF32 and the batch size are in the key

    (cache / "stand-in.engine").write_text("damaged")
    assert "building the cached engine again" in opened("TensorRT CUDA", **tensorrt)[0].warnings[0]
    os.environ["GLA_CACHE_DIR"] = str(record)
    assert "cannot be cached" in opened("TensorRT CUDA", **tensorrt)[0].warnings[0]

    captioner, asked = opened("CUDA", device="GLA_DEVICE_CUDA", decoder="GLA_DECODER_CPU")
    assert captioner.info["encoder"] == "onnxruntime-cuda"
    assert {"use_tf32=0", "cudnn_conv_algo_search=HEURISTIC"} < set(asked)
    assert captioner.warnings[-1].startswith("trying the CUDA provider, because")
    with pytest.raises(Refusal, match=r"GLA_UNAVAILABLE: .* TensorRT provider .*TensorRT 10"):
        opened("CUDA", **tensorrt)
    assert opened("TensorRT CUDA")[1] == ["graph=encoder.onnx"]


def check_int8_is_left_as_written():
    from tests.support.onnx_graphs import dequantised_types

    optimised = Path(os.environ["STAND_IN_RECORD"]).with_name("optimised.onnx")
    os.environ.update(STAND_IN_PROVIDERS="TensorRT CUDA", STAND_IN_OPTIMISED=str(optimised))
    # The CUDA provider has no int8 layers, so there the weights may be folded to float.
    for encoder, types in (("GLA_ENCODER_TENSORRT", {"int8"}), ("GLA_ENCODER_CUDA", set())):
        Captioner(DATA / "format-2" / "bundle-int8", encoder=encoder).close()
        assert dequantised_types(optimised) == types


def check_the_logged_cause():
    os.environ["STAND_IN_PROVIDERS"] = "TensorRT CUDA"
    for status, cause in (("UNAVAILABLE", "no tactic is left"), ("OUT_OF_MEMORY", "OutOfMemory")):
        os.environ["STAND_IN_BUILD_ERROR"] = cause
        expected = rf"GLA_{status}: .*from network \| a tactic failed \| {cause}$"
        with pytest.raises(Refusal, match=expected):
            Captioner(encoder="GLA_ENCODER_TENSORRT")


@pytest.mark.parametrize(
    "check", [check_providers, check_int8_is_left_as_written, check_the_logged_cause]
)
def test_providers_are_chosen_and_set_up(stand_in_driver, stand_in_onnxruntime, check):
    in_own_process(check, **stand_in_onnxruntime, **stand_in_driver)


def test_telemetry_is_off_before_onnx_runtime_starts_and_an_old_one_is_refused(
    release, stand_in_onnxruntime, tmp_path, monkeypatch
):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    environment = {key: stand_in_onnxruntime[key] for key in ("GLA_ONNXRUNTIME", "STAND_IN_RECORD")}
    done = run(release / "gla_caption", BUNDLE, "photo.jpg", status=1, **environment)
    assert "is ONNX Runtime 1.21.1; set GLA_ONNXRUNTIME" in done.stderr
    assert (tmp_path / "record").read_text() == "ORT_DISABLE_TELEMETRY=1\n"


def check_no_onnxruntime():
    for wrong in ("/absent/libonnxruntime.so", "libm.so.6"):
        os.environ["GLA_ONNXRUNTIME"] = wrong
        with pytest.raises(Refusal, match=f"GLA_UNAVAILABLE: .* cannot be loaded .*{wrong}"):
            Captioner()
    del os.environ["GLA_ONNXRUNTIME"]
    assert Captioner().caption(PHOTOS[:1])[0].status == "GLA_OK"


def test_a_missing_onnx_runtime_is_an_error_until_it_is_found():
    in_own_process(check_no_onnxruntime)
