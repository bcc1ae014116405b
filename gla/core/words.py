"""Captions to words, and words to a vocabulary."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from gla.core.vocabulary import Vocabulary


def split_words(caption: str) -> list[str]:
    """Lower-case words without punctuation. An apostrophe inside a word stays."""
    text = unicodedata.normalize("NFKC", caption).lower().replace("\u2019", "'")
    # By category, since the \w of regular expressions cuts words at combining marks.
    kept = (c if c == "'" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return [word for part in "".join(kept).split() if (word := part.strip("'"))]


def build_vocabulary(captions: Iterable[list[str]], most: int) -> Vocabulary:
    counts = Counter(word for caption in captions for word in caption)
    return Vocabulary.with_specials(sorted(counts, key=lambda word: (-counts[word], word))[:most])
