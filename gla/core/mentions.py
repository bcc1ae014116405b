"""Whether a text names a thing: as whole words, with or without a plural ending."""

import functools

from gla.core.words import split_words

_PLURAL_ENDINGS = ("", "s", "es")


def mentions(text: str, *names: str) -> bool:
    """Whether any of `names` is in `text`, whatever their case and punctuation."""
    spaced = f" {_plain(text)} "
    return any(f" {_plain(name)}{end} " in spaced for name in names for end in _PLURAL_ENDINGS)


def is_name_of(text: str, name: str) -> bool:
    """Whether `text` is `name` and no more: "dogs" is a name of "dog", and "hot dog" is not."""
    return any(_plain(text) == _plain(name) + end for end in _PLURAL_ENDINGS)


@functools.lru_cache(4096)
def _plain(text: str) -> str:
    return " ".join(split_words(text.replace("'", " ").replace("\u2019", " ")))
