"""The kernels through the real launcher. This file needs only torch, numpy and pytest."""

import random
import shutil

import pytest

from gla.core.search import SearchOptions
from gla.errors import GpuMemoryError
from gla.kernels.cuda.compiler import SOURCES
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.model.decoder import PAPER_SHAPE
from gla.parity.limits import LIMITS
from tests.support.agreement import assert_agrees
from tests.support.rounding import RoundingDecoder
from tests.support.search_rules import BackendRules, scores, summary
from tests.support.stored import BUNDLE, run_python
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
    photos = make_features(seed, draw.choice([1, 2, 5, 9]), feature_width, draw.randint(1, 12))
    steps = draw.randint(1, 5)
    options = SearchOptions(draw.choice([1, 2, 3, 7, 16]), draw.randint(0, steps), steps)
    check(gpu, model, photos, options, precision)


@each_precision
@pytest.mark.parametrize(
    ("photos", "beam", "rows", "widths", "words"),
    [
        pytest.param(256, 1, 2, (5, 7, 9, 3), 20, id="the largest batch"),
        pytest.param(9, 16, 3, (5, 17, 9, 3), 70, id="two blocks of many rows"),
        pytest.param(20, 3, 1, (5, 17, 9, 3), 20, id="fused attention on many rows"),
        pytest.param(1, 2, 40, (5, 290, 70, 300), 2200, id="deep, and more panels than lanes"),
    ],
)
def test_the_edges_of_both_tilings(gpu, precision, photos, beam, rows, widths, words):
    model = make_decoder(words=words, widths=widths)
    check(gpu, model, make_features(0, photos, rows=rows), SearchOptions(beam, 1, 3), precision)


@each_precision
@pytest.mark.parametrize(("photos", "beam"), [(1, 3), (256, 3), (17, 16)])
def test_the_papers_shape(gpu, is_emulated, precision, photos, beam):
    if is_emulated:
        pytest.skip("needs an NVIDIA GPU: emulating it would take hours")
    from gla.benchmarks.engines import seeded_model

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


@pytest.mark.parametrize(
    ("original", "planted", "symptom"),
    [
        pytest.param(
            "  __syncthreads();\n  if (warp_index() == 0) {",
            "  if (warp_index() == 0) {",
            "WRONG",
            id="missing barrier",
        ),
        pytest.param(
            "i < s.photos; i += thread_count()",
            "i <= s.photos; i += thread_count()",
            "wrote out of bounds",
            id="overrun",
        ),
        pytest.param("#pragma once", "#pragma once", "RIGHT", id="nothing"),
    ],
)
def test_the_emulation_catches_a_planted_fault(counters, tmp_path, original, planted, symptom):
    from tests.gpu.emulation.build import build_kernels

    source = shutil.copytree(SOURCES, tmp_path / "device") / "beam.cuh"
    text = source.read_text()
    assert original in text
    source.write_text(text.replace(original, planted))
    out, errors = run_python(
        """
        import sys, numpy
        from gla import GlaError
        from gla.bundle.reader import open_bundle
        from gla.kernels.cpu.decoder import FusedCpuDecoder
        from gla.kernels.cuda.decoder import FusedCudaDecoder
        from gla.kernels.cuda.gpu import Gpu
        from gla.core.search import SearchOptions

        bundle = open_bundle(sys.argv[1])
        model = bundle.manifest.decoder, bundle.read_weights(), "fp32", bundle.vocabulary
        features = numpy.random.default_rng(0).random((2, 11, model[0].feature_width), "float32")
        try:
            search = features, features[..., 0] > 0, SearchOptions(3, 4, 4)
            found, expected = (
                [[h.tokens for h in beam] for beam in decoder.search(*search)]
                for decoder in (FusedCudaDecoder(*model, Gpu(0)), FusedCpuDecoder(*model, 1))
            )
            print("RIGHT" if found == expected else "WRONG")
        except GlaError as error:
            print(error)
        """,
        BUNDLE,
        GLA_EMULATED_KERNELS=build_kernels(source.parent, "-O0"),
    )
    assert symptom in out + errors
