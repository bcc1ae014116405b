"""Captions to words, and words to a vocabulary."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from gla.core.vocabulary import Vocabulary

# NFKC would make the trade and service marks into letters of the word before them. A soft hyphen
# and an emoji's variation selector are invisible.
_BEFORE_NFKC = str.maketrans("\u2122\u2120\u2019", "  '", "\u00ad\ufe0f")
_JOINERS = "-\u2010&+_./"  # as in X-200, AT&T and v2.0


def split_words(caption: str) -> list[str]:
    """Lower-case words without punctuation. An apostrophe inside a word stays."""
    return _split(_normalised(caption).lower(), inner="'")


def word_key(text: str) -> str:
    """What all spellings of a word share. Punctuation stands for itself."""
    # Greek's two small sigmas share one capital.
    return " ".join(split_words(text)).replace("\u03c2", "\u03c3") or text


@functools.lru_cache(maxsize=8)
def tokens_by_key(vocabulary: Vocabulary) -> dict[str, list[int]]:
    """An imported model may spell a word in several ways. Special tokens are no words."""
    special = {vocabulary.start, vocabulary.end, *vocabulary.banned}
    tokens: dict[str, list[int]] = {}
    for token, word in enumerate(vocabulary.words):
        if token not in special:
            tokens.setdefault(word_key(word), []).append(token)
    return tokens


def build_vocabulary(captions: Iterable[list[str]], most: int) -> Vocabulary:
    counts = Counter(word for caption in captions for word in caption)
    return Vocabulary.with_specials(sorted(counts, key=lambda word: (-counts[word], word))[:most])


class Speller:
    """Splits captions for a trained model. Its words keep its spelling, and new ones their owner's.

    A new word is spelt as `captions` most often spell it. A compound such as X-200 is one new word
    if it holds a digit or a part that the model lacks.
    """

    def __init__(self, vocabulary: Vocabulary, captions: Iterable[str]) -> None:
        known = tokens_by_key(vocabulary).items()
        self._known = {key: vocabulary.words[tokens[0]] for key, tokens in known}
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for caption in captions:
            for position, word in enumerate(self._as_written(caption)):
                counts[word_key(word)][word] += position > 0  # a first word has a capital anyway
        commonest = {key: spellings.most_common(1)[0][0] for key, spellings in counts.items()}
        self._spellings = commonest | self._known

    def words(self, caption: str) -> list[str]:
        return [self._spellings.get(word_key(word), word) for word in self._as_written(caption)]

    def _as_written(self, caption: str) -> list[str]:
        words = []
        text = re.sub(r"--+|\.\.+", " ", _normalised(caption))  # a dash or an ellipsis
        for word in _split(text, inner="'" + _JOINERS):
            parts = _split(word, inner="'")
            has_new_part = any(word_key(part) not in self._known for part in parts)
            is_whole = has_new_part or word_key(word) in self._known or re.search(r"\d", word)
            words += [word] if is_whole else parts
        return words


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text.translate(_BEFORE_NFKC))


def _split(text: str, inner: str) -> list[str]:
    """`inner` is the punctuation that may stand inside a word."""
    # By category, since the \w of regular expressions cuts words at combining marks.
    kept = (c if c in inner or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return [word for part in "".join(kept).split() if (word := part.strip(inner))]
