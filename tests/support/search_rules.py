"""The rules of search, as tests that the reference and every back end inherit.

A subclass gives the fixture `build`: (decoder, vocabulary) to a back end.
"""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from gla.core.search import Hypothesis, SearchOptions
from gla.errors import OptionError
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
    def test_teacher_forcing_reproduces_scores_and_attention(self, build, beam_size):
        model = make_decoder()
        reference, (features, mask) = ReferenceDecoder(*model), make_features(1, 3)
        beams = build(*model).search(features, mask, SearchOptions(beam_size, 3, 8))
        assert [len(beam) for beam in beams] == [beam_size] * 3
        for i, beam in enumerate(beams):
            photo = features[i, None], mask[i, None]
            for found in beam:
                assert reference.score(*photo, found) == pytest.approx(found.score, abs=1e-4)
                inputs = np.array([[model[1].start, *found.tokens[:-1]]])
                (log_probabilities,), (attention,) = reference.force(*photo, inputs)
                np.testing.assert_allclose(found.attention, attention, atol=1e-5)
                expected = log_probabilities[np.arange(len(found.tokens)), found.tokens]
                assert found.word_scores == pytest.approx(expected.tolist(), abs=1e-4)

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

    @pytest.mark.parametrize(
        "controls",
        [
            {"no_repeat_ngram_size": 1},
            {"no_repeat_ngram_size": 2, "banned_words": [2]},
            {"no_repeat_ngram_size": 3, "banned_words": [0], "prefix": [1], "max_length": 4},
            {"prefix": [2, 0], "min_length": 0},
            {"prefix": [1], "min_length": 2},
            {"prefix": [1, 1, 1], "no_repeat_ngram_size": 2, "max_length": 5},
            {"prefix": [0, 1, 2]},
            {"banned_words": [0, 1, 2], "min_length": 0},
        ],
        ids=str,
    )
    def test_with_controls_a_wide_beam_equals_exhaustive_search(self, build, controls):
        model, photo = make_decoder(words=3), make_features(0, 1)
        prefix, banned = (
            tuple(3 + word for word in controls.get(name, ()))
            for name in ("prefix", "banned_words")
        )
        in_words = {
            "prefix": " ".join(_words(model, prefix)),
            "banned_words": _words(model, banned),
        }
        options = SearchOptions(16, **{"max_length": 3, **controls, **in_words})
        every = [
            Hypothesis(tokens, 0.0, length == options.max_length, np.empty(0))
            for length in range(options.min_length, options.max_length + 1)
            for tokens in itertools.product({3, 4, 5} - set(banned), repeat=length)
            if tokens[: len(prefix)] == prefix
            and not repeats(tokens, options.no_repeat_ngram_size, after=len(prefix))
        ]
        assert 0 < len(every) <= 16
        score_of = {h.tokens: ReferenceDecoder(*model).score(*photo, h) for h in every}
        (beam,) = build(*model).search(*photo, options)
        assert [h.tokens for h in beam] == sorted(score_of, key=score_of.get, reverse=True)
        assert scores([beam]) == pytest.approx([score_of[h.tokens] for h in beam], abs=1e-4)
        assert [h.cut_off for h in beam] == [len(h.tokens) == options.max_length for h in beam]

    @pytest.mark.parametrize("beam_size", [1, 4])
    def test_controls_hold_for_each_hypothesis_of_each_photo(self, build, beam_size):
        model, photos = make_decoder(words=200), make_features(9, 3)  # words in several tiles
        backend, plain = build(*model), SearchOptions(beam_size, 7, 8)
        before = backend.search(*photos, plain)
        banned = {beam[0].tokens[-1] for beam in before}
        prefix = tuple(token for token in (202, 70, 3) if token not in banned)
        options = replace(
            plain, prefix=" ".join(_words(model, prefix)), banned_words=_words(model, banned)
        )
        repeating = backend.search(*photos, options)
        assert any(repeats(h.tokens, 2) for beam in repeating for h in beam)

        options = replace(options, no_repeat_ngram_size=2)
        beams = backend.search(*photos, options)
        assert summary(beams) == summary(ReferenceDecoder(*model).search(*photos, options))
        for found in itertools.chain(*beams):
            assert found.tokens[: len(prefix)] == prefix
            assert banned.isdisjoint(found.tokens)
            assert not repeats(found.tokens, 2)
        assert summary(backend.search(*photos, plain)) == summary(before)

    def test_searches_that_differ_only_in_their_words_are_not_confused(self, build):
        model, photo = make_decoder(words=3), make_features(0, 1)
        backend = build(*model)
        for first, second, third in [(3, 4, 5), (4, 3, 5), (4, 5, 3), (3, 4, 5)]:
            prefix, ban = _words(model, (first, second))
            options = SearchOptions(1, 2, 2, 0, None, 1, prefix, (ban,))
            assert summary(backend.search(*photo, options)) == [[((first, third), True)]]

    def test_a_prefix_is_said_though_the_model_would_end_at_once(self, build):
        model = _ending_bias(50)
        options = SearchOptions(min_length=0, prefix=" ".join(_words(model, (7, 5))))
        ((best, *_),) = build(*model).search(*make_features(6, 1), options)
        assert (best.tokens, best.cut_off) == ((7, 5), False)
        assert best.score < -80

    def test_options_that_the_model_cannot_honour_are_refused(self, build):
        with pytest.raises(OptionError, match="'zebra', which is not among this model's words"):
            build(*make_decoder()).search(*make_features(0, 1), SearchOptions(prefix="Zebra"))


def repeats(tokens, n, after=0):
    """Whether a word past the first `after` completes an n-gram for the second time."""
    ngrams = [tokens[i : i + n] for i in range(len(tokens) - n + 1)] if n else []
    return any(ngram in ngrams[:i] for i, ngram in enumerate(ngrams) if i + n > after)


def _words(model, tokens):
    return [model[1].words[token] for token in tokens]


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
