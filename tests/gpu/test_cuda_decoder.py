"""The kernels through the real launcher. This file needs only torch, numpy and pytest."""

import ctypes
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from gla.core.search import SearchOptions
from gla.errors import GpuMemoryError, GpuUnavailableError
from gla.kernels.cuda.compiler import SOURCES
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.kernels.cuda.gpu import Gpu
from gla.model.decoder import PAPER_SHAPE
from gla.parity.limits import LIMITS
from tests.support.agreement import assert_agrees
from tests.support.rounding import RoundingDecoder
from tests.support.search_rules import BackendRules, scores, summary
from tests.support.stored import TINY, run_python
from tests.support.tiny import kernel_arguments, make_decoder, make_features, reference_of

each_precision = pytest.mark.parametrize("precision", ["fp32", "fp16"])


def check(gpu, model, photos, options, precision):
    reference = reference_of(*model, precision)
    if precision == "fp16" and model[0].config != PAPER_SHAPE:
        reference = reference_of(RoundingDecoder(model[0]), model[1])
    decoder = FusedCudaDecoder(*kernel_arguments(*model, photos[1].shape[1], precision), gpu)
    assert_agrees(reference, decoder, *photos, options, LIMITS[precision])


class TestCudaSearch(BackendRules):
    @pytest.fixture
    def build(self, gpu):
        return lambda *model: FusedCudaDecoder(*kernel_arguments(*model), gpu)


@each_precision
@pytest.mark.parametrize("seed", range(12))
def test_the_kernels_equal_the_reference_at_any_shape(gpu, seed, precision):
    draw = random.Random(seed)
    feature_width, *widths = (draw.randint(1, 90) for _ in range(5))
    model = make_decoder(
        seed,
        words=draw.randint(1, 200),
        feature_width=feature_width,
        widths=(*widths[:3], widths[3] if seed % 4 else None),
        attends_to=draw.choice(["all", "all", "global", "local"]),
        image_in_candidate=draw.random() < 0.5,
    )
    photos = make_features(seed, draw.choice([1, 2, 5, 9]), feature_width, draw.randint(1, 17))
    steps = draw.randint(1, 5)
    options = SearchOptions(draw.choice([1, 2, 3, 7, 16]), draw.randint(0, steps), steps)
    if seed % 2 and len(words := model[1].words[3:]) > 8:
        first, *banned = draw.sample(words, 4)
        options = replace(
            options,
            no_repeat_ngram_size=draw.randint(0, 2),
            banned_words=banned,
            prefix=draw.choice(["", first]),
        )
    check(gpu, model, photos, options, precision)


@each_precision
@pytest.mark.parametrize(
    ("photos", "beam", "rows", "widths", "words"),
    [
        pytest.param(256, 1, 2, (5, 7, 9, 3), 20, id="the largest batch"),
        pytest.param(9, 16, 3, (5, 17, 9, 3), 70, id="two blocks of many rows"),
        pytest.param(20, 3, 1, (5, 140, 9, 3), 20, id="more steps of depth than stages"),
        pytest.param(1, 2, 40, (5, 290, 70, 300), 2200, id="deep, and more panels than lanes"),
    ],
)
def test_the_edges_of_both_tilings(gpu, precision, photos, beam, rows, widths, words):
    model = make_decoder(words=words, widths=widths)
    check(gpu, model, make_features(0, photos, rows=rows), SearchOptions(beam, 1, 3), precision)


def test_a_vocabulary_that_takes_several_rounds_of_loads(gpu):
    decoder, vocabulary = make_decoder(words=16_500, widths=(2, 3, 2, 2))
    decoder.output.bias.data[[16_490, 5]] = 20  # the best words come in the first and last rounds
    check(gpu, (decoder, vocabulary), make_features(0, 1, rows=2), SearchOptions(3, 1, 1), "fp32")


def test_repeats_are_found_in_a_caption_longer_than_a_warp(gpu):
    options = SearchOptions(1, 45, 45, no_repeat_ngram_size=2)
    check(gpu, make_decoder(words=60), make_features(0, 1, rows=2), options, "fp32")


@pytest.mark.parametrize("photos", [1, 17], ids=["few rows", "many rows"])
def test_the_form_for_sm_75_equals_the_reference(gpu, counters, monkeypatch, photos):
    from tests.gpu.emulation.build import build_kernels

    monkeypatch.setenv("GLA_EMULATED_KERNELS", str(build_kernels(SOURCES, "-O0", 75)))
    model = make_decoder(words=20, widths=(5, 40, 9, 3))
    check(gpu, model, make_features(0, photos, rows=3), SearchOptions(3, 1, 2), "fp16")


def test_a_t4_is_accepted_and_a_v100_refused(counters):
    counters.compute_capability = 75
    Gpu(0).close()
    counters.compute_capability = 70
    with pytest.raises(GpuUnavailableError, match="is sm_70; gla needs sm_75 or later"):
        Gpu(0)


@each_precision
@pytest.mark.parametrize(("photos", "beam"), [(1, 3), (256, 3), (17, 16)])
def test_the_papers_shape(gpu, is_emulated, precision, photos, beam):
    if is_emulated:
        pytest.skip("needs an NVIDIA GPU: emulating it would take hours")
    from gla.benchmarks.speed.decoder import seeded_model

    decoder, vocabulary = seeded_model(PAPER_SHAPE)
    check(
        gpu,
        (decoder, vocabulary),
        make_features(0, photos, 4096),
        SearchOptions(beam, 8, 8),
        precision,
    )


def test_fp16_overflow_gives_no_caption(gpu):
    decoder, vocabulary = make_decoder()
    decoder.context.weight.data[0] = 100
    fused = FusedCudaDecoder(*kernel_arguments(decoder, vocabulary, precision="fp16"), gpu)
    features, mask = make_features(0, 3)
    mask[:, 0] = True
    features[0, 0, 0], features[2, 0] = 7e4, 100  # in the features, and only in the context
    assert [bool(beam) for beam in fused.search(features, mask, SearchOptions(1, 1, 2))] == [
        False,
        True,
        False,
    ]


def test_one_workspace_serves_searches_of_changing_size(gpu):
    model = make_decoder()
    fused, reference = FusedCudaDecoder(*kernel_arguments(*model), gpu), reference_of(*model)
    for photos, beam, steps in [(2, 2, 3), (6, 1, 2), (1, 9, 5), (2, 2, 3), (6, 9, 2)]:
        assert_agrees(reference, fused, *make_features(beam, photos), SearchOptions(beam, 1, steps))


def test_a_warm_search_is_one_graph_launch_one_download_and_no_allocation(gpu, counters):
    fused, options = (
        FusedCudaDecoder(*kernel_arguments(*make_decoder()), gpu),
        SearchOptions(2, 1, 4),
    )
    first = fused.search(*make_features(0, 2), options)
    before = counters.allocations, counters.graph_launches + 1, counters.downloads + 1
    second = fused.search(*make_features(1, 2), options)
    assert (counters.allocations, counters.graph_launches, counters.downloads) == before
    assert scores(first) != scores(second)


def test_sixteen_steps_with_every_control_are_a_chain_of_54_nodes(gpu, counters):
    options = SearchOptions(1, 1, 16, no_repeat_ngram_size=2, prefix="w1", banned_words=["w2"])
    FusedCudaDecoder(*kernel_arguments(*make_decoder()), gpu).search(*make_features(0, 1), options)
    assert (counters.graph_nodes, counters.programmatic_edges) == (54, 0)


@each_precision
def test_dependent_launch_gives_the_same_bits(request, is_emulated, gpu, monkeypatch, precision):
    if gpu.compute_capability < (9, 0):
        pytest.skip("needs an NVIDIA GPU of sm_90 or later")
    model = kernel_arguments(*make_decoder(), precision=precision)
    search = (*make_features(0, 2), SearchOptions(2, 1, 3))
    expected = FusedCudaDecoder(*model, gpu).search(*search)
    monkeypatch.setenv("GLA_DEPENDENT_LAUNCH", "1")
    overlapping = FusedCudaDecoder(*model, gpu)
    for _ in range(1 if is_emulated else 1000):  # a race needs many chances
        found = overlapping.search(*search)
        assert (summary(found), scores(found)) == (summary(expected), scores(expected))
    if is_emulated:
        counters = request.getfixturevalue("counters")
        assert counters.programmatic_edges == counters.graph_nodes - 1
        gpu.compute_capability = (8, 9)
        with pytest.raises(GpuUnavailableError, match="GLA_DEPENDENT_LAUNCH needs sm_90"):
            FusedCudaDecoder(*model, gpu)


def test_a_first_search_survives_another_threads_wait_for_the_whole_gpu(gpu, counters):
    from tests.gpu.emulation.build import HOOK

    model, search = make_decoder(), (*make_features(0, 1), SearchOptions(2, 1, 2))
    fused, other = FusedCudaDecoder(*kernel_arguments(*model), gpu), Gpu(0)

    def interrupt():
        other.close()
        ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()

    counters.before_kernel = HOOK(interrupt)
    assert summary(fused.search(*search)) == summary(reference_of(*model).search(*search))


def test_closing_spares_another_librarys_capture(gpu):
    from cuda.bindings import driver

    other, relaxed = Gpu(0), driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    with gpu.current():
        driver.cuStreamBeginCapture(gpu.stream.handle, relaxed)
        other.close()
        status, graph = driver.cuStreamEndCapture(gpu.stream.handle)
        assert status.name == "CUDA_SUCCESS"
        driver.cuGraphDestroy(graph)


def test_a_first_search_spares_another_threads_global_capture(gpu):
    from cuda.bindings import driver

    other, mode = Gpu(0), driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    fused = FusedCudaDecoder(*kernel_arguments(*make_decoder()), gpu)
    with other.current(), ThreadPoolExecutor(1) as pool:
        driver.cuStreamBeginCapture(other.stream.handle, mode)
        search = pool.submit(fused.search, *make_features(0, 1), SearchOptions(1, 1, 2))
        error, (status, graph) = search.exception(), driver.cuStreamEndCapture(other.stream.handle)
        assert (error, status.name) == (None, "CUDA_SUCCESS")
        driver.cuGraphDestroy(graph)
    other.close()


def test_what_fills_an_allocation_may_change_at_once(gpu):
    source, found = np.arange(5, dtype=np.uint8), np.empty(5, np.uint8)
    with gpu.current():
        address = gpu.new_pool().allocate(5, source)
        source[:] = 9
        gpu.stream.download(found, address)
        gpu.stream.wait()
    assert found.tolist() == [0, 1, 2, 3, 4]


def test_running_out_of_memory_names_a_batch_size_and_loses_nothing(gpu, counters):
    fused, options = (
        FusedCudaDecoder(*kernel_arguments(*make_decoder()), gpu),
        SearchOptions(2, 1, 3),
    )
    expected = summary(fused.search(*make_features(0, 2), options))
    counters.byte_limit = counters.live_bytes + 1000
    with pytest.raises(GpuMemoryError, match="decoder at a batch of 64; try --batch-size 32"):
        fused.search(*make_features(0, 64), options)
    assert summary(fused.search(*make_features(0, 2), options)) == expected


def test_closing_frees_everything(gpu, counters):
    FusedCudaDecoder(*kernel_arguments(*make_decoder()), gpu).search(
        *make_features(0, 1), SearchOptions(1, 1, 2)
    )
    assert counters.live_bytes > 0
    gpu.close()
    assert (counters.live_bytes, counters.live_objects) == (0, 0)


def test_load_on_one_thread_search_on_eight_close_on_another_and_exit_beside_torch(is_emulated):
    out, errors = run_python(
        """
        import sys, torch
        from concurrent.futures import ThreadPoolExecutor
        from gla.kernels.cuda.decoder import FusedCudaDecoder
        from gla.kernels.cuda.gpu import Gpu
        from gla.core.search import SearchOptions
        from tests.support.tiny import kernel_arguments, make_decoder, make_features

        def on_a_new_thread(call):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(call).result()

        def load():
            gpu = Gpu(0)
            return gpu, FusedCudaDecoder(*arguments, gpu)

        def search(seed):
            assert (beside + seed).sum() == 3 + 3 * seed
            (beam,) = decoder.search(*make_features(seed, 1), SearchOptions(2, 1, 3))
            return [(found.tokens, found.score) for found in beam]

        beside, arguments = torch.ones(3, device=sys.argv[1]), kernel_arguments(*make_decoder())
        gpu, decoder = on_a_new_thread(load)
        with ThreadPoolExecutor(8) as pool:
            print(list(pool.map(search, range(16))) == list(map(search, range(16))))
        on_a_new_thread(gpu.close)
        gpu, decoder = on_a_new_thread(load)  # and this one is never closed
        search(0)
        """,
        "cpu" if is_emulated else "cuda",
    )
    assert (out, errors) == ("True\n", "")


# The size of the search switches each on, so that one build holds them all.
PLANTED = {
    "beam.cuh": (
        "  __syncthreads();\n  if (warp == 0) {",
        "  if (s.beam != 4) __syncthreads();\n  if (warp == 0) {",
    ),
    "tile.cuh": (
        "wait_for_copies<kStages - 2>();",
        "if (rows != 5 * 11) wait_for_copies<kStages - 2>();",
    ),
    "rows.cuh": ("i < s.photos; i +=", "i < s.photos + (s.beam == 5); i +="),
    "kernels.cu": (
        "  follow_previous_launch();\n  device::backtrack",
        "  if (s.beam != 6) follow_previous_launch();\n  device::backtrack",
    ),
}


@pytest.fixture(scope="module")
def faulty_sources(tmp_path_factory):
    sources = shutil.copytree(SOURCES, tmp_path_factory.mktemp("planted") / "device")
    for name, (original, planted) in PLANTED.items():
        text = (sources / name).read_text()
        assert original in text
        (sources / name).write_text(text.replace(original, planted))
    return sources


@pytest.mark.parametrize(
    ("photos", "beam", "symptom"),
    [
        pytest.param(2, 4, "WRONG", id="missing barrier"),
        pytest.param(5, 2, "WRONG", id="missing wait for a copy"),
        pytest.param(2, 5, "wrote out of bounds", id="overrun"),
        pytest.param(2, 6, "never waited for the launch before", id="missing wait for a launch"),
        pytest.param(6, 2, "RIGHT", id="nothing"),
    ],
)
def test_the_emulation_catches_a_planted_fault(counters, faulty_sources, photos, beam, symptom):
    from tests.gpu.emulation.build import build_kernels

    out, errors = run_python(
        """
        import sys, numpy
        from gla import GlaError
        from gla.bundle.reader import open_bundle
        from gla.kernels.cpu.decoder import FusedCpuDecoder
        from gla.kernels.cuda.decoder import FusedCudaDecoder
        from gla.kernels.cuda.gpu import Gpu
        from gla.core.search import SearchOptions

        bundle, (photos, beam) = open_bundle(sys.argv[1]), map(int, sys.argv[2:])
        model = bundle.manifest.decoder, bundle.read_weights(), "fp16", bundle.vocabulary
        shape = photos, 11, model[0].feature_width
        features = numpy.random.default_rng(0).random(shape, "float32")
        try:
            search = features, features[..., 0] > 0, SearchOptions(beam, 2, 2)
            found, expected = (
                [[h.tokens for h in beam] for beam in decoder.search(*search)]
                for decoder in (FusedCudaDecoder(*model, Gpu(0)), FusedCpuDecoder(*model, 1))
            )
            print("RIGHT" if found == expected else "WRONG")
        except GlaError as error:
            print(error)
        """,
        TINY / "bundle-fp16",
        photos,
        beam,
        GLA_EMULATED_KERNELS=build_kernels(faulty_sources, "-O0"),
    )
    assert symptom in out + errors
