"""How nearly an engine's captions are the reference's."""

import statistics
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher

from gla.benchmarks.reports.report import Row


def agreement(expected: Sequence[Sequence[Hashable]], found: Sequence[Sequence[Hashable]]) -> Row:
    """`same_words` tells rounding, which changes a word or two, from a broken engine."""
    pairs = [(list(a), list(b)) for a, b in zip(expected, found, strict=True)]
    return {
        "same_captions": sum(a == b for a, b in pairs),
        "compared": len(pairs),
        "same_words": statistics.mean(SequenceMatcher(None, a, b).ratio() for a, b in pairs),
    }
