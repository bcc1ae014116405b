"""Beam search in numpy, around graphs that do all the heavy work, the top-k included."""

from typing import Any

import numpy as np

from gla.benchmarks.speed.engines.graph import Run
from gla.core.bans import banned_words
from gla.core.search import Hypothesis, SearchOptions, TokenOptions
from gla.core.vocabulary import Vocabulary
from gla.kernels.arrays import Beams


def shortlist_length(vocabulary: Vocabulary, rules: TokenOptions) -> int:
    """Enough of a hypothesis's best words to fill the beam, whichever of them are banned."""
    n = rules.no_repeat_ngram_size
    # The n-grams that start alike do not overlap, unless their last word is one of the others.
    repeats = n and (rules.max_length - 1) // n + n - 1
    banned = len(vocabulary.banned) + len(rules.banned) + 1 + repeats
    return min(rules.beam_size + banned, len(vocabulary))


class BeamLoop:
    """The step graph scores each hypothesis's shortlist, followed by the words of the prefix."""

    def __init__(
        self,
        prepare: Run,
        step: Run,
        batch: int,
        hidden_width: int,
        vocabulary: Vocabulary,
        options: SearchOptions,
    ) -> None:
        self._prepare, self._step, self._vocabulary = prepare, step, vocabulary
        self._options, self._rules = options, options.tokenised(vocabulary)
        self._zero_state = np.zeros((batch, options.beam_size, hidden_width), np.float32)

    def __call__(self, features: Any, mask: Any) -> list[list[Hypothesis]]:
        (batch, beam, _), end = self._zero_state.shape, self._vocabulary.end
        photo = np.arange(batch)[:, None]
        memory, state = self._prepare([features, mask]), [self._zero_state] * 4
        # A caption needs no attention weights, so a baseline keeps none.
        beams = Beams.allocate(batch, 0, self._options)
        scores, tokens = beams.scores, np.full_like(beams.tokens, end)
        scores[:, 0] = 0
        words = np.full((batch, beam), self._vocabulary.start, np.int64)
        finished = np.zeros((batch, beam), bool)

        for step in range(self._rules.max_length):
            gains, shortlist, *state = self._step([words, *state, *memory])  # [B, K, S] each
            is_out = self._ruled_out(shortlist, tokens[:, :, :step]) | finished[..., None]
            gains = np.where(is_out, -np.inf, gains)
            gains[finished, 0] = 0  # it competes as its one continuation: another end, at no cost
            candidates = (scores[..., None] + gains).reshape(batch, -1)
            chosen = np.argsort(-candidates, axis=1, kind="stable")[:, :beam]
            parent, rank = np.divmod(chosen, gains.shape[-1])

            scores = candidates[photo, chosen]
            words = np.where(finished[photo, parent], end, shortlist[photo, parent, rank])
            words = words.astype(np.int64, copy=False)
            tokens = tokens[photo, parent]
            tokens[:, :, step] = words
            finished = words == end
            if (finished | np.isneginf(scores)).all():
                break
            state = [part[photo, parent] for part in state]
        lengths = (tokens != end).sum(axis=2, dtype=np.int32)
        return beams._replace(scores=scores, lengths=lengths, tokens=tokens).hypotheses(
            self._options
        )

    def _ruled_out(self, shortlist: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Which words of the shortlist [B, K, S] may not follow tokens [B, K, t]."""
        is_banned = banned_words(tokens, self._rules, self._vocabulary)
        is_out = np.take_along_axis(is_banned, shortlist, axis=2)
        # A word of the prefix has a column of its own, and may be among the best words too.
        step, forced = tokens.shape[2], len(self._rules.prefix)
        if forced:
            column = np.arange(-shortlist.shape[2], 0) + forced
            is_out |= column != step if step < forced else column >= 0
        return is_out
