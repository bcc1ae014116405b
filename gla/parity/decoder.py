"""Comparing a decoder back end with the reference."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.kernels.arrays import Features, Forced
from gla.model.beam_search import beam_search
from gla.model.decoder import AttentionDecoder

Search = Callable[[SearchOptions], list[list[Hypothesis]]]


class ReferenceDecoder:
    """The PyTorch reference behind the back ends' protocol."""

    name = "torch-eager"

    def __init__(self, decoder: AttentionDecoder, vocabulary: Vocabulary) -> None:
        self._decoder, self.vocabulary = decoder, vocabulary

    def search(
        self, features: Features, mask: np.ndarray, options: SearchOptions
    ) -> list[list[Hypothesis]]:
        rows, visible = self._tensors(features, mask)
        return beam_search(self._decoder, self.vocabulary, rows, visible, options)

    @torch.inference_mode()
    def force(self, features: Features, mask: np.ndarray, words: np.ndarray) -> Forced:
        results = self._decoder(*self._tensors(features, mask, words.astype(np.int64)))
        return Forced(*(result.float().cpu().numpy() for result in results))

    def score(self, features: Features, mask: np.ndarray, hypothesis: Hypothesis) -> float:
        """The reference's score of any hypothesis. Features and mask are a batch of one."""
        path = [self.vocabulary.start, *hypothesis.tokens, self.vocabulary.end]
        del path[1 + hypothesis.length :]
        log_probabilities = self.force(features, mask, np.array([path[:-1]])).log_probabilities[0]
        return float(log_probabilities[np.arange(hypothesis.length), path[1:]].sum())

    def _tensors(self, features: Features, *others: np.ndarray) -> list[torch.Tensor]:
        weight = self._decoder.output.weight
        rows = torch.tensor(np.asarray(features)).to(weight)
        return [rows, *(torch.tensor(other, device=weight.device) for other in others)]


def first_parting(
    reference: Search,
    other: Search,
    score: Callable[[Hypothesis], float],
    options: SearchOptions,
    prefix_length: int = 0,
) -> tuple[int, float]:
    """The first step at which two searches choose differently, and how far apart the choices score.

    Final scores cannot show this: one near-tie at the edge of the beam can lead to captions that
    score far apart. A search that is cut off after t steps returns its beam at step t.
    """
    for length in range(max(1, prefix_length), options.max_length + 1):
        shorter = replace(
            options, max_length=length, min_length=min(options.min_length, length), n_best=None
        )
        expected, found = (
            {(h.tokens, h.cut_off): h for h in run(shorter)[0]} for run in (reference, other)
        )
        if len(expected) != len(found):
            return length - 1, np.inf
        if swapped := expected.keys() ^ found.keys():
            scores = [score((expected | found)[key]) for key in swapped]
            return length - 1, max(scores) - min(scores)
    first, second = (run(options)[0][0] for run in (reference, other))
    penalty = options.length_penalty
    gap = score(first) / first.length**penalty - score(second) / second.length**penalty
    return options.max_length - 1, abs(gap)
