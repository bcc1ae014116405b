"""Finding the words that a user typed in a vocabulary. libgla's lookup.cpp does the same."""

import re
from collections.abc import Iterable

from gla.core.vocabulary import Vocabulary
from gla.core.words import split_words, tokens_by_key, word_key
from gla.errors import OptionError


def prefix_tokens(text: str, vocabulary: Vocabulary) -> tuple[int, ...]:
    """Words match in any spelling, and are split as training splits them."""
    known, tokens = tokens_by_key(vocabulary), []
    for piece in re.findall(r"\S+", text, re.ASCII):
        for word in [piece] if word_key(piece) in known else split_words(piece):
            if not (spellings := known.get(word_key(word))):
                raise OptionError(f"prefix has '{word}', which is not among this model's words")
            as_typed = (token for token in spellings if vocabulary.words[token] == word)
            tokens.append(next(as_typed, spellings[0]))
    return tuple(tokens)


def banned_tokens(words: Iterable[str], vocabulary: Vocabulary) -> tuple[int, ...]:
    """In ascending order, with every spelling of each word."""
    known, tokens = tokens_by_key(vocabulary), set[int]()
    for word in words:
        if word_key(word) in known:
            tokens.update(known[word_key(word)])
        elif len(parts := split_words(word)) > 1 and (
            # A phrase, a list, or a compound that the model can say in pieces.
            re.search(r"[ ,]", word) or all(word_key(part) in known for part in parts)
        ):
            raise OptionError(
                f"banned_words has '{word}', which is {len(parts)} words to this model; "
                "ban one word at a time"
            )
    return tuple(sorted(tokens))
