"""The definition of beam search. Every back end must return what this returns."""

from typing import NamedTuple

import torch
from torch import Tensor

from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.kernels.arrays import Beams
from gla.model.decoder import AttentionDecoder, State


class FinalBeams(NamedTuple):
    scores: Tensor  # [B, K] -inf in an empty slot
    tokens: Tensor  # [B, K, T] a finished hypothesis repeats the end token
    attentions: Tensor  # [B, K, T, F]
    word_scores: Tensor  # [B, K, T]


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
    """A CUDA graph can hold this if no caption may end early and no word is banned."""
    batch, beam, end = len(features), options.beam_size, vocabulary.end
    device = features.device
    rules = options.tokenised(vocabulary)
    banned = torch.tensor(rules.banned, device=device) if rules.banned else None
    memory = decoder.prepare(features, mask)
    state = decoder.initial_state(memory, beam)
    photo = torch.arange(batch, device=device)[:, None]

    scores = torch.full((batch, beam), -torch.inf, device=device)
    scores[:, 0].zero_()
    finished = torch.zeros(batch, beam, dtype=torch.bool, device=device)
    words = torch.full((batch, beam), vocabulary.start, device=device)
    tokens = words.new_zeros(batch, beam, 0)
    attentions = features.new_zeros(batch, beam, 0, mask.shape[1])
    word_scores = scores.new_zeros(batch, beam, 0)

    for step in range(options.max_length):
        log_probabilities, attention, state = decoder.step(words, state, memory)
        may_end = step >= max(options.min_length, len(rules.prefix))
        if step < len(rules.prefix):  # it holds even where it repeats itself
            log_probabilities[..., : rules.prefix[step]].fill_(-torch.inf)
            log_probabilities[..., rules.prefix[step] + 1 :].fill_(-torch.inf)
        else:
            for token in vocabulary.banned if may_end else (*vocabulary.banned, end):
                log_probabilities[..., token].fill_(-torch.inf)
            if banned is not None:
                log_probabilities.index_fill_(2, banned, -torch.inf)
            if 0 < options.no_repeat_ngram_size <= step:
                _ban_repeats(log_probabilities, tokens, options.no_repeat_ngram_size)
        if may_end:
            # A finished hypothesis competes as its one continuation: another end, at no cost.
            log_probabilities.masked_fill_(finished[..., None], -torch.inf)
            log_probabilities[..., end].masked_fill_(finished, 0)

        scores, chosen = _best((scores[..., None] + log_probabilities).flatten(1), beam)
        parent, words = chosen // len(vocabulary), chosen % len(vocabulary)
        state = State(*(part[photo, parent] for part in state))
        tokens = torch.cat([tokens[photo, parent], words[..., None]], dim=2)
        attentions = torch.cat([attentions, attention[:, :, None]], dim=2)[photo, parent]
        word_score = log_probabilities.flatten(1).gather(1, chosen)
        word_scores = torch.cat([word_scores[photo, parent], word_score[..., None]], dim=2)
        finished = words == end
        if may_end and (finished | scores.isneginf()).all():
            break
    return FinalBeams(scores, tokens, attentions, word_scores)


def hypotheses_of(
    beams: FinalBeams, vocabulary: Vocabulary, options: SearchOptions
) -> list[list[Hypothesis]]:
    tokens = beams.tokens.int().cpu().numpy()
    scores, attentions, word_scores = (
        part.float().cpu().numpy() for part in (beams.scores, beams.attentions, beams.word_scores)
    )
    lengths = (tokens != vocabulary.end).sum(axis=2, dtype=tokens.dtype)
    return Beams(scores, lengths, tokens, attentions, word_scores).hypotheses(options)


def _ban_repeats(log_probabilities: Tensor, tokens: Tensor, n: int) -> None:
    """Bans, in [B, K, V], each word that would complete an n-gram that is in tokens [B, K, t]."""
    ngrams = tokens.unfold(2, n, 1)  # [B, K, t - n + 1, n]
    repeats = (ngrams[..., :-1] == ngrams[:, :, -1:, 1:]).all(dim=3)
    penalties = torch.where(repeats, -torch.inf, 0).to(log_probabilities)
    log_probabilities.scatter_add_(2, ngrams[..., -1], penalties)


def _best(candidates: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Like topk on [B, N], but a tie goes to the lower index, which topk does not promise."""
    values, indices = [], []
    for _ in range(count):
        value, index = candidates.max(dim=1, keepdim=True)
        candidates.scatter_(1, index, -torch.inf)
        values.append(value)
        indices.append(index)
    return torch.cat(values, dim=1), torch.cat(indices, dim=1)
