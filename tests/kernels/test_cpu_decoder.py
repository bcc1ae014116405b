import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from gla.core.search import SearchOptions
from gla.kernels import native
from gla.kernels.cpu.decoder import FusedCpuDecoder, instruction_sets
from tests.kernels import int8_model
from tests.support.agreement import assert_agrees
from tests.support.search_rules import BackendRules, scores, summary
from tests.support.strategies import decoding_cases
from tests.support.tiny import (
    FEATURE_WIDTH,
    kernel_arguments,
    make_decoder,
    make_features,
    reference_of,
)

each_instruction_set = pytest.mark.parametrize("isa", instruction_sets())
each_precision = pytest.mark.parametrize("precision", ["fp32", "fp16"])


class TestFusedSearch(BackendRules):
    @pytest.fixture(params=instruction_sets())
    def build(self, request):
        return lambda *model: FusedCpuDecoder(*kernel_arguments(*model), 2, request.param)


@each_instruction_set
@each_precision
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(case=decoding_cases(widest=150, most_words=300, most_photos=12, most_steps=6))
def test_the_kernel_equals_the_reference_at_any_shape(isa, precision, case):
    model, (features, mask), options = case
    reference = reference_of(*model, precision)
    fused = FusedCpuDecoder(*kernel_arguments(*model, mask.shape[1], precision), 2, isa)
    assert_agrees(reference, fused, features, mask, options)


def gentle(decoder, vocabulary):
    """With a trained model's gain. The tiny decoders amplify an int8 rounding at every step."""
    for weight in decoder.parameters():
        weight.data *= 0.3
    return decoder, vocabulary


def int8_case(model, features, mask):
    """The kernel's arguments, and those of its model in numpy, which is checked on the way."""
    reference = reference_of(*model, "fp16")
    arguments = kernel_arguments(*model, mask.shape[1], "int8")
    # The output rows are rounded again once they are centred.
    model[0].output.weight.data = torch.tensor(arguments[1]["from_layer2"][: len(model[1])]).float()
    words = np.random.default_rng(0).integers(len(model[1]), size=(len(mask), 3))
    visible = model[0].visible_rows(torch.tensor(mask)).numpy()
    case = (*arguments[:2], features, visible, words)
    unrounded = int8_model.force(*case, round_weights=np.asarray)
    for (found,), expected in zip(unrounded, reference.force(features, mask, words), strict=True):
        np.testing.assert_allclose(found, expected, atol=int8_model.FP32_ERROR)
    return arguments, case


def assert_int8_is_within_its_rounding(model, features, mask, options):
    arguments, case = int8_case(model, features, mask)
    decoders = [FusedCpuDecoder(*arguments, 2, isa) for isa in instruction_sets()]
    forced = [fused.force(features, mask, case[-1]) for fused in decoders]
    assert int8_model.excess([np.stack(part) for part in zip(*forced, strict=True)], *case) <= 1

    # A search runs the same steps, so the bound holds for it too.
    for fused in decoders:
        for photo, beam in enumerate(fused.search(features, mask, options)):
            assert beam
            for found in (hypothesis for hypothesis in beam if hypothesis.tokens):
                inputs = np.array([[model[1].start, *found.tokens[:-1]]])
                (steps,), (attention,) = fused.force(
                    features[photo, None], mask[photo, None], inputs
                )
                assert found.word_scores == tuple(steps[range(len(steps)), found.tokens])
                assert np.array_equal(found.attention, attention)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(case=decoding_cases(widest=300, most_words=300, most_photos=12, most_steps=6))
def test_the_int8_kernel_is_within_its_rounding_at_any_shape(case):
    model, photos, options = case
    assert_int8_is_within_its_rounding(gentle(*model), *photos, options)


@pytest.mark.parametrize("sign", [1, -1])
def test_int8_sums_do_not_saturate_at_the_largest_weights_and_inputs(sign):
    decoder, vocabulary = gentle(*make_decoder())
    decoder.lstm2.weight_ih.data[:, decoder.config.hidden_width :] = sign * 0.1
    decoder.context.weight.data.fill_(1 / FEATURE_WIDTH)
    decoder.context.weight.data[0] = 0  # all other inputs are then at the top of their range
    photos = np.ones((3, 11, FEATURE_WIDTH), np.float32), np.ones((3, 11), bool)
    assert_int8_is_within_its_rounding((decoder, vocabulary), *photos, SearchOptions(2, 1, 3))


def test_a_row_that_all_words_share_costs_int8_nothing():
    decoder, vocabulary = gentle(*make_decoder())
    photos = make_features(0, 6)
    words = np.random.default_rng(0).integers(len(vocabulary), size=(6, 3))
    expected = reference_of(decoder, vocabulary).force(*photos, words).log_probabilities

    def error():
        fused = FusedCpuDecoder(*kernel_arguments(decoder, vocabulary, 11, "int8"), 1)
        return np.abs(fused.force(*photos, words).log_probabilities - expected).mean()

    plain = error()
    decoder.output.weight.data += torch.linspace(-10, 10, decoder.config.hidden_width)
    assert plain < 0.01
    assert error() == pytest.approx(plain, rel=0.1)


def test_a_large_column_of_emb_costs_int8_nothing():
    decoder, vocabulary = gentle(*make_decoder())
    photos = make_features(0, 6)
    words = np.random.default_rng(0).integers(len(vocabulary), size=(6, 3))
    # The same model, with one of Emb's outputs in other units.
    decoder.context.weight.data[0] *= 1024
    decoder.context.bias.data[0] *= 1024
    decoder.lstm2.weight_ih.data[:, decoder.config.hidden_width] /= 1024
    expected = reference_of(decoder, vocabulary).force(*photos, words).log_probabilities
    fused = FusedCpuDecoder(*kernel_arguments(decoder, vocabulary, 11, "int8"), 1)
    assert np.abs(fused.force(*photos, words).log_probabilities - expected).mean() < 0.01


@pytest.mark.parametrize("name", ["context_gates", "from_layer1", "from_layer2"])
def test_the_int8_bound_notices_a_scale_that_is_a_tenth_off(name):
    photos = make_features(0, 6)
    (shape, weights, *rest), case = int8_case(gentle(*make_decoder()), *photos)
    wrong = FusedCpuDecoder(shape, weights | {name: weights[name] * 1.1}, *rest, 1)
    assert int8_model.excess(wrong.force(*photos, case[-1]), *case) > 1


@each_instruction_set
def test_int8_gives_no_caption_when_a_sum_overflows(isa):
    features, mask = make_features(0, 2)
    features[0] = 3e38
    fused = FusedCpuDecoder(*kernel_arguments(*make_decoder(), 11, "int8"), 1, isa)
    assert [len(beam) for beam in fused.search(features, mask, SearchOptions())] == [0, 3]


@each_instruction_set
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_photo_gets_the_same_bits_in_any_batch_on_any_threads(isa, precision):
    arguments = kernel_arguments(*make_decoder(words=900, widths=(30, 270, 40, 50)), 11, precision)
    serial, threaded = (FusedCpuDecoder(*arguments, threads, isa) for threads in (1, 3))
    (features, mask), options = make_features(0, 40), SearchOptions(max_length=5)
    together = threaded.search(features, mask, options)
    alone = [serial.search(features[i, None], mask[i, None], options)[0] for i in range(40)]
    assert (summary(alone), scores(alone)) == (summary(together), scores(together))
    assert all(
        np.array_equal(a[0].attention, b[0].attention) for a, b in zip(alone, together, strict=True)
    )


@each_instruction_set
def test_saturated_gates_and_extreme_logits_stay_exact(isa):
    decoder, vocabulary = make_decoder()
    decoder.output.bias.data[5:] -= 300
    features, mask = make_features(0, 2)
    fused = FusedCpuDecoder(*kernel_arguments(decoder, vocabulary), 1, isa)
    assert_agrees(
        reference_of(decoder, vocabulary), fused, features * 1e6, mask, SearchOptions(2, 1, 4)
    )


def test_one_decoder_serves_many_threads():
    fused, photos = FusedCpuDecoder(*kernel_arguments(*make_decoder()), 2), make_features(0, 5)
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(lambda _: scores(fused.search(*photos, SearchOptions())), range(32))
        )
    assert results == [scores(fused.search(*photos, SearchOptions()))] * 32


def test_helper_threads_outlive_a_call_but_not_their_caller():
    fused = FusedCpuDecoder(*kernel_arguments(*make_decoder(words=2000)), 3)

    def threads_after_a_search():
        fused.search(*make_features(0, 1), SearchOptions())
        return set(os.listdir("/proc/self/task"))

    before = threads_after_a_search()
    with ThreadPoolExecutor(1) as pool:
        first, second = (pool.submit(threads_after_a_search).result() - before for _ in range(2))
    assert (len(first), second) == (3, first)
    deadline = time.monotonic() + 600  # Python's join returns before a thread's very end
    while first & set(os.listdir("/proc/self/task")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_struct_that_differs_from_the_librarys_is_refused(monkeypatch):
    grown = type("Photos", (ctypes.Structure,), {"_fields_": [("count", ctypes.c_int32)]})
    monkeypatch.setattr(native.Struct, "__subclasses__", lambda: [grown])
    with pytest.raises(native.NotCompiledError, match="has another Photos; reinstall"):
        native.library.__wrapped__()


def test_native_code_never_sees_a_tensor_or_a_word_out_of_range():
    shape, weights, *rest = kernel_arguments(*make_decoder())
    with pytest.raises(
        ValueError, match=r"from_layer1 is float32 \(5, 21\), not float32 \(168, 21\)"
    ):
        FusedCpuDecoder(shape, weights | {"from_layer1": weights["from_layer1"][:5]}, *rest, 1)
    with pytest.raises(ValueError, match="words must be from 0 to 42"):
        FusedCpuDecoder(shape, weights, *rest, 1).force(*make_features(0, 1), np.array([[43]]))
