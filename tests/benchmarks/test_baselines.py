import pytest
import torch

from gla.benchmarks.speed.baselines import torch_modules
from gla.benchmarks.speed.baselines.beam_loop import BeamLoop
from gla.core.search import SearchOptions
from tests.support.pictures import picture
from tests.support.tiny import make_decoder, make_features, reference_of


@pytest.mark.parametrize("words", [1, 40])
@pytest.mark.parametrize(
    "options",
    [SearchOptions(), SearchOptions(3, 16, 16), SearchOptions(3, 0, 2, length_penalty=1)],
)
def test_the_numpy_loop_finds_the_references_whole_beam(words, options):
    for seed in range(3):
        decoder, vocabulary = make_decoder(seed, words)
        modules = torch_modules.Prepare(decoder), torch_modules.Step(decoder, vocabulary)
        loop = BeamLoop(*map(torch_modules.on_arrays, modules), vocabulary, 21)
        photos = make_features(seed, 5)
        expected = reference_of(decoder, vocabulary).search(*photos, options)
        for ours, theirs in zip(loop.search(*photos, options), expected, strict=True):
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
