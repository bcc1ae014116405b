from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gla.benchmarks.machine import int8_saturates
from gla.benchmarks.speed.engines import on_onnxruntime, on_openvino, torch_modules
from gla.benchmarks.speed.engines.graph import Graph, search_on_graphs
from gla.core.search import SearchOptions
from gla.export.fold import shape_of
from tests.support.pictures import picture
from tests.support.tiny import make_decoder, make_features, reference_of


@pytest.mark.parametrize("words", [3, 40])
@pytest.mark.parametrize(
    "options",
    [
        SearchOptions(),
        SearchOptions(3, 16, 16),
        SearchOptions(5, 0, 2, length_penalty=1, n_best=2),
        *(SearchOptions(2, n + 1, 24, no_repeat_ngram_size=n) for n in (1, 2, 3)),
        SearchOptions(no_repeat_ngram_size=2, prefix="w2 w2 w2", banned_words=("w0",)),
    ],
)
def test_the_numpy_loop_finds_the_references_whole_beam(words, options):
    for seed in range(3):
        decoder, vocabulary = make_decoder(seed, words)
        if options.no_repeat_ngram_size:
            decoder.output.bias.data[vocabulary.end] -= 9  # long captions, full of repeats
        shape = shape_of(decoder.config, 11)
        work = SimpleNamespace(shape=shape, vocabulary=vocabulary, options=options)
        modules = torch_modules.Prepare(decoder), torch_modules.Step(decoder, work)
        loop = partial(search_on_graphs, *map(torch_modules.on_arrays, modules), work, 5)
        photos = make_features(seed, 5)
        expected = reference_of(decoder, vocabulary).search(*photos, options)
        for ours, theirs in zip(loop(*photos), expected, strict=True):
            assert [(h.tokens, h.cut_off) for h in ours] == [(h.tokens, h.cut_off) for h in theirs]
            assert [h.score for h in ours] == pytest.approx([h.score for h in theirs], abs=1e-4)


@torch.inference_mode()
def test_the_torch_baselines_get_fused_attention_and_the_same_features(encoder):
    pixels = torch.tensor(picture(0, (48, 48)))[None]
    expected = encoder(pixels).features
    fast = torch_modules.at_its_fastest(encoder)
    with torch.profiler.profile() as profile:
        found = fast(pixels).features
    fused = [e for e in profile.events() if e.name == "aten::scaled_dot_product_attention"]
    detector, scene = encoder.detector.config, encoder.scene.config
    layers = scene.num_hidden_layers + detector.encoder_layers + 2 * detector.decoder_layers
    assert len(fused) == layers
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


class TwoProducts(torch.nn.Module):
    """Weights from 0.5 to 1: with large inputs, two 8-bit products overflow 16 bits."""

    def __init__(self, width):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.layer_fp32 = (torch.nn.Linear(width, width, bias=False) for _ in range(2))
        for layer in self.children():
            # Every row and column reaches 1, so SmoothQuant has nothing to move.
            layer.weight.data.uniform_(0.5, 1).fill_diagonal_(1)

    def forward(self, first, second):
        # OpenVINO renames the node that writes an output, so that must not be the float layer.
        return self.layer(first), self.layer_fp32(second).abs()


@pytest.mark.slow
def test_an_int8_baselines_product_errs_by_no_more_than_its_rounding(monkeypatch):
    width, batch = 64, 2
    module = TwoProducts(width)
    inputs = np.random.default_rng(0).uniform(0.5, 1, (batch, 3, width)).astype(np.float32)
    extremes = np.float32([[[0] * width, [1] * width, [1] * width]])
    graph = Graph("encoder", "", module, lambda: [[extremes] * 2], "")
    expected = torch_modules.on_arrays(module)([inputs] * 2)
    # Each term is off by half a step of its 8-bit input and of its 7-bit weight, both at most 1.
    bound = width * ((1 + 0.5 / 255) * (1 + 0.5 / 63) - 1)

    def errors(kind):
        engine = kind("", "int8", SimpleNamespace(thread_count=2), None)
        found = engine.load("encoder", engine.build(graph, batch), batch)([inputs] * 2)
        return [np.abs(a - b).max() for a, b in zip(found, expected, strict=True)]

    for kind in (on_onnxruntime.OnnxRuntime, on_openvino.OpenVino, on_openvino.OpenVinoStreams):
        in_int8, in_float = errors(kind)
        assert in_float < 1e-4 < in_int8 <= bound, kind
    if int8_saturates():  # then 8-bit weights show the fault that 7-bit ones avoid
        for source in (on_onnxruntime, on_openvino):
            monkeypatch.setattr(source, "int8_saturates", lambda: False)
        assert errors(on_onnxruntime.OnnxRuntime)[0] > 10 * bound < errors(on_openvino.OpenVino)[0]
