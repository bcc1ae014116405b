"""The options and results of beam search, the same for the reference and every back end."""

import functools
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gla.core.lookup import banned_tokens, prefix_tokens
from gla.core.vocabulary import Vocabulary
from gla.errors import OptionError

MAX_BEAM = 16
MAX_LENGTH = 256


def check_count(name: str, value: object, lowest: int, highest: int) -> None:
    if not isinstance(value, numbers.Integral) or not lowest <= int(value) <= highest:
        raise OptionError(
            f"{name} must be a whole number from {lowest} to {highest}, not {value!r}"
        )


@dataclass(frozen=True)
class SearchOptions:
    """One value from the flag to the decoder. `asdict` of it is JSON, and valid keywords."""

    beam_size: int = 3
    min_length: int = 1  # words before the end token is allowed
    max_length: int = 20  # steps, so words plus the end token
    length_penalty: float = 0.0  # results are ordered by score / length ** length_penalty
    n_best: int | None = None  # None returns the whole beam
    no_repeat_ngram_size: int = 0  # no run of this many words occurs twice; 0 is off
    prefix: str = ""  # the caption's first words, which count in its score and length
    banned_words: tuple[str, ...] = ()  # never said; those that the model lacks are ignored

    def __post_init__(self) -> None:
        check_count("beam_size", self.beam_size, 1, MAX_BEAM)
        check_count("max_length", self.max_length, 1, MAX_LENGTH)
        check_count("min_length", self.min_length, 0, self.max_length)
        if self.n_best is not None:
            check_count("n_best", self.n_best, 1, self.beam_size)
        penalty = self.length_penalty
        if not isinstance(penalty, numbers.Real) or not math.fabs(penalty) <= 10:
            raise OptionError(f"length_penalty must be a number from -10 to 10, not {penalty!r}")
        check_count("no_repeat_ngram_size", self.no_repeat_ngram_size, 0, MAX_LENGTH)
        if not isinstance(self.prefix, str):
            raise OptionError(f"prefix must be a string, not {self.prefix!r}")

        # Equal searches compare equal, and hold only what JSON can.
        object.__setattr__(self, "banned_words", _sorted_words(self.banned_words))
        for name, value in list(vars(self).items()):
            if isinstance(value, np.generic):
                object.__setattr__(self, name, value.item())

    @classmethod
    def of(
        cls, given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> "SearchOptions":
        """A caller's options over a model's defaults. A value of None counts as not given."""
        for name in (*given, *(defaults or ())):
            if name not in OPTION_NAMES:
                raise OptionError(
                    f"{name!r} is not a search option; they are {', '.join(OPTION_NAMES)}"
                )
        chosen = {name: value for name, value in given.items() if value is not None}
        if not defaults:
            return cls(**chosen)
        merged = {**vars(cls(**defaults)), **chosen}
        for name, limit in (("min_length", "max_length"), ("n_best", "beam_size")):
            if name not in chosen and merged[name] and isinstance(merged[limit], numbers.Integral):
                merged[name] = min(merged[name], merged[limit])  # a default gives way
        return cls(**merged)

    def tokenised(self, vocabulary: Vocabulary) -> "TokenOptions":
        """What a decoder runs. Raises `OptionError` if this vocabulary cannot honour it."""
        if self.prefix or self.banned_words:
            return _with_words(self, vocabulary)
        return _checked(self, vocabulary, (), ())


OPTION_NAMES = tuple(field.name for field in fields(SearchOptions))


class TokenOptions(NamedTuple):
    """`SearchOptions` of kernels/core/model.h: all that shapes a search, with words as tokens."""

    beam_size: int
    min_length: int
    max_length: int
    no_repeat_ngram_size: int
    prefix: tuple[int, ...]
    banned: tuple[int, ...]  # ascending, without the vocabulary's special tokens


def _sorted_words(words: object) -> tuple[str, ...]:
    listed = list(words) if isinstance(words, Iterable) and not isinstance(words, str) else [words]
    if not all(isinstance(word, str) for word in listed):
        raise OptionError(f"banned_words must be a list of strings, not {words!r}")
    return tuple(sorted(set(map(str, listed))))


@functools.lru_cache(maxsize=64)
def _with_words(options: SearchOptions, vocabulary: Vocabulary) -> TokenOptions:
    prefix = prefix_tokens(options.prefix, vocabulary)
    return _checked(options, vocabulary, prefix, banned_tokens(options.banned_words, vocabulary))


def _checked(
    options: SearchOptions, vocabulary: Vocabulary, prefix: tuple[int, ...], banned: tuple[int, ...]
) -> TokenOptions:
    """Whatever passes always finds a caption, so an empty beam can only mean NaN."""
    if len(prefix) > options.max_length:
        raise OptionError(
            f"prefix has {len(prefix)} words, but max_length allows 0 to {options.max_length}"
        )
    if both := set(prefix).intersection(banned):
        raise OptionError(f"'{vocabulary.words[min(both)]}' is in both prefix and banned_words")
    allowed = len(vocabulary) - len({vocabulary.end, *vocabulary.banned}) - len(banned)
    # Of t words, at most t - n + 1 can be banned for completing an n-gram.
    n = options.no_repeat_ngram_size
    longest = max(len(prefix), allowed and (allowed + n - 1 if n else MAX_LENGTH))
    if options.min_length > longest:
        raise OptionError(
            f"min_length must be from 0 to {longest}, not {options.min_length}, when {allowed} of "
            f"the model's words are allowed and no_repeat_ngram_size is {n}"
        )
    values = {**vars(options), "prefix": prefix, "banned": banned}
    return TokenOptions(*(values[name] for name in TokenOptions._fields))


@dataclass(frozen=True, eq=False)
class Hypothesis:
    tokens: tuple[int, ...]  # without the start and end tokens
    score: float  # sum of log-probabilities, the end token's included
    cut_off: bool  # it reached max_length without ending
    attention: NDArray[np.float32]  # [len(tokens), F]
    word_scores: tuple[float, ...] = ()  # each token's log-probability

    @property
    def length(self) -> int:
        return len(self.tokens) + (not self.cut_off)
