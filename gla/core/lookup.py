"""Finding the words that a user typed in a vocabulary. libgla's lookup.cpp does the same."""

import functools
import re
from collections.abc import Iterable

from gla.core.vocabulary import Vocabulary
from gla.core.words import split_words, tokens_by_key, word_key
from gla.errors import OptionError


class Lookup:
    """Matches words in any spelling, and splits them as training does."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._words, self._tokens = vocabulary.words, tokens_by_key(vocabulary)

    def prefix(self, text: str) -> tuple[int, ...]:
        tokens = []
        for piece in re.findall(r"\S+", text, re.ASCII):
            for word in [piece] if word_key(piece) in self._tokens else split_words(piece):
                if not (spellings := self._tokens.get(word_key(word))):
                    raise OptionError(f"prefix has '{word}', which is not among this model's words")
                as_typed = (token for token in spellings if self._words[token] == word)
                tokens.append(next(as_typed, spellings[0]))
        return tuple(tokens)

    def banned(self, words: Iterable[str]) -> tuple[int, ...]:
        """In ascending order, with every spelling of each word."""
        tokens: set[int] = set()
        for word in words:
            key = word_key(word)
            if key in self._tokens:
                tokens.update(self._tokens[key])
            elif len(parts := split_words(word)) > 1 and (
                # A phrase, a list, or a compound that the model can say in pieces.
                re.search(r"[ ,]", word) or all(word_key(part) in self._tokens for part in parts)
            ):
                raise OptionError(
                    f"banned_words has '{word}', which is {len(parts)} words to this model; "
                    "ban one word at a time"
                )
        return tuple(sorted(tokens))


@functools.lru_cache(maxsize=8)
def lookup_in(vocabulary: Vocabulary) -> Lookup:
    return Lookup(vocabulary)
