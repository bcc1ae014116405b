"""The search's bans, for the beam searches that are written in numpy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gla.core.search import TokenOptions
from gla.core.vocabulary import Vocabulary


def banned_words(
    tokens: NDArray[np.integer], rules: TokenOptions, vocabulary: Vocabulary
) -> NDArray[np.bool_]:
    """Which words may not follow tokens [B, K, t], as [B, K, V]. Do not write to the result."""
    (batch, beam, step), n = tokens.shape, rules.no_repeat_ngram_size
    is_in_prefix = step < len(rules.prefix)
    is_banned = np.full(len(vocabulary), is_in_prefix)
    for_each = np.broadcast_to(is_banned, (batch, beam, len(vocabulary)))  # a view, at no cost
    if is_in_prefix:
        is_banned[rules.prefix[step]] = False
        return for_each
    is_banned[[*vocabulary.banned, *rules.banned]] = True
    is_banned[vocabulary.end] |= step < rules.min_length
    if 0 < n <= step:
        ngrams = sliding_window_view(tokens, n, axis=2)  # [B, K, t - n + 1, n]
        photo, slot, start = (ngrams[..., :-1] == ngrams[:, :, -1:, 1:]).all(axis=3).nonzero()
        for_each = for_each.copy()
        for_each[photo, slot, ngrams[photo, slot, start, -1]] = True
    return for_each
