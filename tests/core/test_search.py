import json
from dataclasses import asdict

import numpy as np
import pytest

from gla.core.search import OPTION_NAMES, SearchOptions, TokenOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import OptionError
from gla.kernels.arrays import Beams
from tests.support.typed_words import BANS, PREFIXES, REFUSED, WORDS

VOCABULARY = Vocabulary.with_specials(WORDS)


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_is_matched_as_training_splits_words(prefix):
    tokens = SearchOptions(prefix=prefix).tokenised(VOCABULARY).prefix
    assert " ".join(VOCABULARY.words[token] for token in tokens) == PREFIXES[prefix]


@pytest.mark.parametrize("bans", BANS)
def test_a_ban_covers_every_spelling_and_ignores_what_the_model_lacks(bans):
    tokens = SearchOptions(banned_words=bans).tokenised(VOCABULARY).banned
    assert {VOCABULARY.words[token] for token in tokens} == BANS[bans]


@pytest.mark.parametrize(("options", "message"), REFUSED)
def test_what_the_model_cannot_honour_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        SearchOptions(**options).tokenised(VOCABULARY)


def test_an_unknown_keyword_lists_the_options():
    with pytest.raises(OptionError, match=f"'beam' is not .*{', '.join(OPTION_NAMES)}$"):
        SearchOptions.of({"beam": 3})


def test_equal_searches_are_one_value_that_survives_json():
    options = SearchOptions(np.int64(2), length_penalty=np.float32(1), banned_words=iter("bab"))
    same = SearchOptions(**json.loads(json.dumps(asdict(options))))
    assert {options, same} == {SearchOptions(2, length_penalty=1, banned_words=("a", "b"))}
    assert SearchOptions(banned_words="dog").banned_words == ("dog",)


def test_every_option_reaches_the_kernels_but_those_that_only_rank():
    in_kernels = {*TokenOptions._fields} - {"banned"} | {"banned_words"}
    assert {*OPTION_NAMES} - in_kernels == {"length_penalty", "n_best"}


def test_the_callers_options_win_over_the_models_and_none_is_not_given():
    defaults = {"no_repeat_ngram_size": 3, "banned_words": ["a"], "min_length": 5, "n_best": 3}
    assert SearchOptions.of({"banned_words": None}, defaults) == SearchOptions(**defaults)
    given = {"no_repeat_ngram_size": 0, "banned_words": [], "max_length": 4, "beam_size": 2}
    assert SearchOptions.of(given, defaults) == SearchOptions(2, 4, 4, n_best=2)
    with pytest.raises(OptionError, match="min_length must be a whole number from 0 to 4"):
        SearchOptions.of(given | {"min_length": 5}, defaults)


@pytest.mark.parametrize("length_penalty", [0, 1, -2.5])
@pytest.mark.parametrize("n_best", [None, 1, 5])
def test_a_beam_is_ranked_by_penalised_score_and_then_by_slot(length_penalty, n_best):
    random, options = np.random.default_rng(0), SearchOptions(8, 0, 4, length_penalty, n_best)
    beams = Beams.allocate(50, 2, options)
    beams.scores[:] = random.choice([-1, -2, -4, -np.inf], beams.scores.shape)
    beams.lengths[:] = random.integers(0, 5, beams.lengths.shape)
    beams.attention[:] = np.arange(8)[:, None, None]
    beams.tokens[:] = beams.word_scores[:] = beams.attention[..., 0]
    for scores, lengths, found in zip(*beams[:2], beams.hypotheses(options), strict=True):
        costs = [
            -float(s) / min(int(n) + 1, 4) ** length_penalty
            for s, n in zip(scores, lengths, strict=True)
        ]
        slots = sorted(np.flatnonzero(np.isfinite(scores)), key=costs.__getitem__)[:n_best]
        expected = [(scores[slot], (slot,) * lengths[slot]) for slot in slots]
        assert [(h.score, h.tokens) for h in found] == expected
        assert all(h.tokens == h.word_scores == tuple(h.attention[:, 1]) for h in found)
