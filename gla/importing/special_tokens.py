"""Which of a user's words start and end a caption, and which are never written."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError

log = logging.getLogger("gla")
Token: TypeAlias = str | int  # a word, or its index


def _marked(names: str) -> re.Pattern[str]:
    return re.compile(rf"[<\[_#|]+({names})[>\]_#|]*", re.IGNORECASE)


# Each role's names in order of trust: "END" is a plain word where there is also an "<end>".
_START = (_marked("start|sos|bos|s|go|cls|startoftext"), re.compile("START|SOS|BOS|startseq"))
_END = (_marked("end|eos|/s|e|stop|sep|eoc|endoftext"), re.compile("END|EOS|endseq"))
PADDING = _marked("pad(ding)?|null|blank")
_NOT_WORDS = (PADDING, _marked(r"unk(nown)?|oov|mask|unused\d*"), re.compile("PAD|UNK|unk|"))


@dataclass(frozen=True)
class SpecialTokens:
    """The user's choices. What they leave open is recognised by its usual names."""

    start: Token | None = None
    end: Token | None = None
    ban: Sequence[Token] = ()
    allow: Sequence[Token] = ()

    @property
    def indices(self) -> set[int]:
        return {token for token in (self.start, self.end, *self.ban) if isinstance(token, int)}

    def vocabulary_of(self, words: list[str], source: str, known: Vocabulary | None) -> Vocabulary:
        def chosen(role: str, token: Token | None, usual: Sequence[re.Pattern[str]]) -> int:
            if token is None and known:
                return int(getattr(known, role))
            found = _named(words, usual) if token is None else _indices(token, words, source)
            return _only_one(role, found, words, source)

        start, end = chosen("start", self.start, _START), chosen("end", self.end, _END)
        banned = {start, *(known.banned if known else _never_written(words))}
        banned |= {index for token in self.ban for index in _indices(token, words, source)}
        banned -= {index for token in self.allow for index in _indices(token, words, source)}
        banned.discard(end)  # it often starts captions or pads them too
        try:
            vocabulary = Vocabulary(tuple(words), start, end, tuple(sorted(banned)))
        except ValueError as cause:
            raise CheckpointError(f"{source}: {cause}") from cause
        log.info(
            "captions start with %s and end with %s; never written: %s",
            *(_shown(tokens, words) for tokens in ([start], [end], vocabulary.banned)),
        )
        return vocabulary


def _never_written(words: list[str]) -> list[int]:
    patterns = (_START[0], _END[0], *_NOT_WORDS)
    return [index for pattern in patterns for index in _named(words, [pattern])]


def _named(words: list[str], patterns: Sequence[re.Pattern[str]]) -> list[int]:
    """The words that match the first pattern that any does."""
    for pattern in patterns:
        if found := [index for index, word in enumerate(words) if pattern.fullmatch(word)]:
            return found
    return []


def _indices(token: Token, words: list[str], source: str) -> list[int]:
    if isinstance(token, str):
        if found := [index for index, word in enumerate(words) if word == token]:
            return found
        raise CheckpointError(f"{source} has no token {token!r}; {_ends_of(words)}")
    if not 0 <= token < len(words):
        raise CheckpointError(f"{source} has no index {token}, only 0 to {len(words) - 1}")
    return [int(token)]


def _only_one(role: str, found: list[int], words: list[str], source: str) -> int:
    remedy = f"give its word or index to --{role}-token"
    if len(found) > 1:
        raise CheckpointError(
            f"{source}: the {role} token could be any of {_shown(found, words)}; {remedy}"
        )
    if not found:
        raise CheckpointError(
            f"{source} has no {role} token under a usual name; {remedy} (one token may both start "
            f"and end); {_ends_of(words)}"
        )
    return found[0]


def _ends_of(words: list[str]) -> str:
    """Where special tokens usually are."""
    indices = range(len(words))
    return (
        f"it starts with {_shown(indices[:4], words)} and ends with {_shown(indices[-4:], words)}"
    )


def _shown(indices: Sequence[int], words: list[str], most: int = 6) -> str:
    more = f" and {len(indices) - most} more" if len(indices) > most else ""
    shown = ", ".join(f"{words[index]!r:.40} ({index})" for index in indices[:most])
    return shown + more or "nothing"
