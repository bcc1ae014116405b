"""The definition of beam search. Every back end must return what this returns."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gla.core.search import Hypothesis, SearchOptions, best_first
from gla.core.vocabulary import Vocabulary
from gla.model.decoder import AttentionDecoder, State


class FinalBeams(NamedTuple):
    scores: Tensor  # [B, K] -inf in an empty slot
    tokens: Tensor  # [B, K, T] a finished hypothesis repeats the end token
    attentions: Tensor  # [B, K, T, F]


def beam_search(
    decoder: AttentionDecoder,
    vocabulary: Vocabulary,
    features: Tensor,
    mask: Tensor,
    options: SearchOptions,
) -> list[list[Hypothesis]]:
    """Each photo's hypotheses, best first, from features [B, F, D] and mask [B, F]."""
    return hypotheses_of(
        run_beams(decoder, vocabulary, features, mask, options), vocabulary, options
    )


@torch.inference_mode()
def run_beams(
    decoder: AttentionDecoder,
    vocabulary: Vocabulary,
    features: Tensor,
    mask: Tensor,
    options: SearchOptions,
) -> FinalBeams:
    """While no caption may end, this never waits for the device, so a CUDA graph can hold it."""
    batch, beam, end = len(features), options.beam_size, vocabulary.end
    device = features.device
    memory = decoder.prepare(features, mask)
    state = decoder.initial_state(memory, beam)
    photo = torch.arange(batch, device=device)[:, None]

    scores = torch.full((batch, beam), -torch.inf, device=device)
    scores[:, 0].zero_()
    finished = torch.zeros(batch, beam, dtype=torch.bool, device=device)
    words = torch.full((batch, beam), vocabulary.start, device=device)
    tokens = words.new_zeros(batch, beam, 0)
    attentions = features.new_zeros(batch, beam, 0, mask.shape[1])

    for step in range(options.max_length):
        log_probabilities, attention, state = decoder.step(words, state, memory)
        may_end = step >= options.min_length
        for token in vocabulary.banned if may_end else (*vocabulary.banned, end):
            log_probabilities[..., token].fill_(-torch.inf)
        if may_end:
            # A finished hypothesis competes as its one continuation: another end, at no cost.
            log_probabilities.masked_fill_(finished[..., None], -torch.inf)
            log_probabilities[..., end].masked_fill_(finished, 0)

        scores, chosen = _best((scores[..., None] + log_probabilities).flatten(1), beam)
        parent, words = chosen // len(vocabulary), chosen % len(vocabulary)
        state = State(*(part[photo, parent] for part in state))
        tokens = torch.cat([tokens[photo, parent], words[..., None]], dim=2)
        attentions = torch.cat([attentions, attention[:, :, None]], dim=2)[photo, parent]
        finished = words == end
        if may_end and (finished | scores.isneginf()).all():
            break
    return FinalBeams(scores, tokens, attentions)


def hypotheses_of(
    beams: FinalBeams, vocabulary: Vocabulary, options: SearchOptions
) -> list[list[Hypothesis]]:
    def hypothesis(score: float, row: list[int], attention: np.ndarray) -> Hypothesis:
        length = row.index(vocabulary.end) if vocabulary.end in row else len(row)
        return Hypothesis(tuple(row[:length]), score, length == len(row), attention[:length])

    photos = zip(
        beams.scores.tolist(),
        beams.tokens.tolist(),
        beams.attentions.float().cpu().numpy(),
        strict=True,
    )
    return [
        best_first(
            [hypothesis(*slot) for slot in zip(*slots, strict=True) if slot[0] > -np.inf], options
        )
        for slots in photos
    ]


def _best(candidates: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Like topk on [B, N], but a tie goes to the lower index, which topk does not promise."""
    values, indices = [], []
    for _ in range(count):
        value, index = candidates.max(dim=1, keepdim=True)
        candidates.scatter_(1, index, -torch.inf)
        values.append(value)
        indices.append(index)
    return torch.cat(values, dim=1), torch.cat(indices, dim=1)
