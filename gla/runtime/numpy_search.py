"""Beam search in numpy, for the ONNX decoder and the benchmarks' baselines."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gla.core.bans import banned_words
from gla.core.folded import DecoderShape
from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.kernels.arrays import Beams


class Shortlist(NamedTuple):
    """Each hypothesis's best few words, best first."""

    gains: np.ndarray  # [B, K, S] log-probabilities, or -inf for a word that is banned
    words: np.ndarray  # [B, K, S]
    state: Sequence[np.ndarray]  # [B, K, H] each
    attention: np.ndarray | None = None  # [B, K, F]; without it, results have no word scores either


# From the step's number, the last words [B, K], the state, and which words are banned [B, K, V].
Step: TypeAlias = Callable[[int, np.ndarray, Sequence[np.ndarray], np.ndarray], Shortlist]


def numpy_search(
    run_step: Step, batch: int, shape: DecoderShape, vocabulary: Vocabulary, options: SearchOptions
) -> list[list[Hypothesis]]:
    beam, end, rules = options.beam_size, vocabulary.end, options.tokenised(vocabulary)
    scores, _, tokens, attentions, word_scores = Beams.allocate(batch, shape.features, options)
    scores[:, 0], tokens[:] = 0, end
    state = [np.zeros((batch, beam, shape.hidden_width), np.float32)] * 4
    words = np.full((batch, beam), vocabulary.start, np.int64)
    finished = np.zeros((batch, beam), bool)
    photo = np.arange(batch)[:, None]

    for step in range(options.max_length):
        found = run_step(step, words, state, banned_words(tokens[:, :, :step], rules, vocabulary))
        gains = found.gains
        gains[finished] = -np.inf
        gains[finished, 0] = 0  # it competes as its one continuation: another end, at no cost
        candidates = (scores[..., None] + gains).reshape(batch, beam * gains.shape[2])
        chosen = np.argsort(-candidates, axis=1, kind="stable")[:, :beam]
        parent, rank = np.divmod(chosen, gains.shape[2])

        scores, tokens = candidates[photo, chosen], tokens[photo, parent]
        words = np.where(finished[photo, parent], end, found.words[photo, parent, rank])
        words = words.astype(np.int64, copy=False)
        tokens[:, :, step], finished = words, words == end
        if found.attention is not None:
            attentions[:, :, step] = found.attention
            attentions, word_scores = attentions[photo, parent], word_scores[photo, parent]
            word_scores[:, :, step] = gains[photo, parent, rank]
        if (finished | np.isneginf(scores)).all():
            break
        state = [part[photo, parent] for part in found.state]
    lengths = (tokens != end).sum(axis=2, dtype=np.int32)
    return Beams(scores, lengths, tokens, attentions, word_scores).hypotheses(options)
