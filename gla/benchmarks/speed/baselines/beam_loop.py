"""Beam search in numpy, around graphs that do all the heavy work, the top-k included."""

import numpy as np

from gla.benchmarks.speed.baselines.graph import Run
from gla.core.search import Hypothesis, SearchOptions, best_first
from gla.core.vocabulary import Vocabulary

BEAM = SearchOptions().beam_size  # the graphs are built for it
_NO_ATTENTION = np.empty((0, 0), np.float32)  # a caption needs none, so a baseline keeps none


def shortlist_length(vocabulary: Vocabulary) -> int:
    """Enough of a hypothesis's best words to fill the beam, whichever of them are banned."""
    return min(BEAM + len(vocabulary.banned) + 1, len(vocabulary))


class BeamLoop:
    def __init__(self, prepare: Run, step: Run, vocabulary: Vocabulary, hidden_width: int) -> None:
        self._prepare, self._step = prepare, step
        self._vocabulary, self._hidden_width = vocabulary, hidden_width
        self._ban = np.zeros(len(vocabulary), np.float32)
        self._ban[list(vocabulary.banned)] = -np.inf

    def search(
        self, features: np.ndarray, mask: np.ndarray, options: SearchOptions
    ) -> list[list[Hypothesis]]:
        if options.beam_size != BEAM:
            raise ValueError(f"the baselines' graphs are built for a beam of {BEAM}")
        batch, end = len(features), self._vocabulary.end
        photo = np.arange(batch)[:, None]
        memory = self._prepare([features, mask])
        state = [np.zeros((batch, BEAM, self._hidden_width), np.float32)] * 4
        scores = np.full((batch, BEAM), -np.inf, np.float32)
        scores[:, 0] = 0
        words = np.full((batch, BEAM), self._vocabulary.start, np.int64)
        tokens = np.full((batch, BEAM, options.max_length), end)
        finished = np.zeros((batch, BEAM), bool)

        for step in range(options.max_length):
            gains, shortlist, *state = self._step([words, *state, *memory])  # [B, K, S] each
            gains = gains + self._ban[shortlist]
            if step < options.min_length:
                gains[shortlist == end] = -np.inf
            # A finished hypothesis competes as its one continuation: another end, at no cost.
            gains[finished] = -np.inf
            gains[finished, 0] = 0
            candidates = (scores[..., None] + gains).reshape(batch, -1)
            chosen = np.argsort(-candidates, axis=1, kind="stable")[:, :BEAM]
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
        return [
            best_first(map(self._hypothesis, score[kept].tolist(), row[kept].tolist()), options)
            for score, row, kept in zip(scores, tokens, scores > -np.inf, strict=True)
        ]

    def _hypothesis(self, score: float, row: list[int]) -> Hypothesis:
        end = self._vocabulary.end
        length = row.index(end) if end in row else len(row)
        return Hypothesis(tuple(row[:length]), score, length == len(row), _NO_ATTENTION)
