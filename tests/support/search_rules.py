"""The rules of search, as tests that the reference and every back end inherit.

A subclass gives the fixture `build`: (decoder, vocabulary) to a back end.
"""

import itertools

import numpy as np
import pytest
import torch

from gla.core.search import Hypothesis, SearchOptions
from gla.parity.decoder import ReferenceDecoder
from tests.support.tiny import make_decoder, make_features


def summary(beams):
    return [[(h.tokens, h.cut_off) for h in beam] for beam in beams]


def scores(beams):
    return [h.score for beam in beams for h in beam]


class SearchRules:
    @pytest.mark.parametrize("min_length", [0, 1])
    def test_a_wide_beam_equals_exhaustive_search(self, build, min_length):
        model = make_decoder(words=2)
        photo = make_features(0, 1)
        every = [
            Hypothesis(tokens, 0.0, length == 3, np.empty(0))
            for length in range(min_length, 4)
            for tokens in itertools.product((3, 4), repeat=length)
        ]
        score_of = {h.tokens: ReferenceDecoder(*model).score(*photo, h) for h in every}
        options = SearchOptions(16, min_length=min_length, max_length=3)
        (beam,) = build(*model).search(*photo, options)
        assert [h.tokens for h in beam] == sorted(score_of, key=score_of.get, reverse=True)
        assert scores([beam]) == pytest.approx([score_of[h.tokens] for h in beam], abs=1e-4)

    @pytest.mark.parametrize("beam_size", [1, 4])
    def test_teacher_forcing_reproduces_score_and_attention(self, build, beam_size):
        model = make_decoder()
        reference, (features, mask) = ReferenceDecoder(*model), make_features(1, 3)
        beams = build(*model).search(features, mask, SearchOptions(beam_size, 3, 8))
        assert [len(beam) for beam in beams] == [beam_size] * 3
        for i, beam in enumerate(beams):
            photo = features[i, None], mask[i, None]
            for found in beam:
                assert reference.score(*photo, found) == pytest.approx(found.score, abs=1e-4)
                inputs = np.array([[model[1].start, *found.tokens[:-1]]])
                expected = reference.force(*photo, inputs).attention[0]
                np.testing.assert_allclose(found.attention, expected, atol=1e-5)

    def test_results_are_the_same_alone_batched_and_reversed(self, build):
        decoder, (features, mask) = build(*make_decoder()), make_features(2, 9)
        options = SearchOptions(max_length=8)
        together = decoder.search(features, mask, options)
        assert len({beam[0].length for beam in together}) > 2
        alone = [decoder.search(features[i, None], mask[i, None], options)[0] for i in range(9)]
        backwards = decoder.search(features[::-1].copy(), mask[::-1].copy(), options)[::-1]
        for other in (alone, backwards):
            assert summary(other) == summary(together)
            assert scores(other) == pytest.approx(scores(together), abs=1e-4)

    def test_any_number_of_objects_works_and_masked_ones_are_never_read(self, build):
        counts = np.array([0, 1, 9, 10])
        features, _ = make_features(3, len(counts))
        mask = np.arange(11) <= counts[:, None]
        features[~mask] = np.nan
        beams = build(*make_decoder()).search(features, mask, SearchOptions(max_length=4))
        assert np.isfinite(scores(beams)).all()
        for (best, *_), visible in zip(beams, mask, strict=True):
            assert ((best.attention > 0) == visible).all()
            np.testing.assert_allclose(best.attention.sum(1), 1, atol=1e-5)
        assert (beams[0][0].attention[:, 0] == 1).all()

    def test_with_every_row_masked_the_scene_is_used(self, build):
        features, mask = make_features(4, 1)
        decoder = build(*make_decoder())
        ((best, *_),) = decoder.search(features, mask & False, SearchOptions(max_length=3))
        assert (best.attention[:, 0] == 1).all()

    def test_a_model_that_never_ends_is_cut_off(self, build):
        (beam,) = build(*_ending_bias(-50)).search(*make_features(5, 1), SearchOptions())
        assert [(len(h.tokens), h.cut_off) for h in beam] == [(20, True)] * 3

    @pytest.mark.parametrize("min_length", [0, 1, 4])
    def test_a_model_that_ends_at_once_stops_at_min_length(self, build, min_length):
        options = SearchOptions(min_length=min_length)
        ((best, *_),) = build(*_ending_bias(50)).search(*make_features(6, 1), options)
        assert (len(best.tokens), best.cut_off) == (min_length, False)
        assert best.attention.shape == (min_length, 11)

    def test_ties_go_to_the_lower_slot_then_the_lower_word_and_specials_are_banned(self, build):
        decoder, vocabulary = make_decoder(words=200)
        with torch.no_grad():
            decoder.output.weight.zero_()
            decoder.output.bias.zero_()
            decoder.output.bias[list(vocabulary.banned)] = 3
        (beam,) = build(decoder, vocabulary).search(*make_features(7, 1), SearchOptions(3, 2, 2))
        assert [h.tokens for h in beam] == [(3, 3), (3, 4), (3, 5)]
        # Banned words keep their share of the probability.
        assert beam[0].score == pytest.approx(-2 * np.log(201 + 2 * np.exp(3)), abs=1e-4)

    def test_a_finished_hypothesis_can_be_displaced(self, build):
        decoder, vocabulary = make_decoder(words=2)
        with torch.no_grad():
            decoder.output.weight.zero_()
            decoder.output.bias[:] = torch.tensor([0.005, 0.03, 0.005, 0.9, 0.06]).log()
        backend, photo = build(decoder, vocabulary), make_features(0, 1)
        first, second = (backend.search(*photo, SearchOptions(3, 0, n))[0] for n in (1, 2))
        assert [h.tokens for h in first] == [(3,), (4,), ()]
        assert {h.tokens for h in second} == {(3, 3), (3, 4), (4, 3)}

    def test_length_penalty_orders_and_n_best_cuts(self, build):
        decoder, photos = build(*make_decoder()), make_features(2, 7)
        plain = decoder.search(*photos, SearchOptions(6, max_length=8))
        ranked = decoder.search(*photos, SearchOptions(6, 1, 8, length_penalty=2, n_best=2))
        expected = [sorted(beam, key=lambda h: -h.score / h.length**2)[:2] for beam in plain]
        assert summary(ranked) == summary(expected) != summary(beam[:2] for beam in plain)


class BackendRules(SearchRules):
    def test_features_that_are_not_finite_give_no_caption_and_spare_the_rest(self, build):
        decoder, (features, mask) = build(*make_decoder()), make_features(8, 3)
        mask[:, 2] = True
        options = SearchOptions(max_length=5)
        clean = decoder.search(features, mask, options)
        features[0, 2, 5], features[2, 2, 0] = np.nan, np.inf
        assert summary(decoder.search(features, mask, options)) == [[], summary(clean)[1], []]

    def test_an_empty_batch_gives_nothing(self, build):
        assert build(*make_decoder()).search(*make_features(0, 0), SearchOptions()) == []

    def test_features_of_another_shape_are_refused(self, build):
        with pytest.raises(ValueError, match="must be"):
            build(*make_decoder()).search(*make_features(0, 1, width=3), SearchOptions())


def _ending_bias(bias):
    decoder, vocabulary = make_decoder()
    with torch.no_grad():
        decoder.output.bias[vocabulary.end] = bias
    return decoder, vocabulary
