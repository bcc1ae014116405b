"""A user's vocabulary: a word for each index, and which of them are special tokens."""

import logging
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

from gla.core.files import read_json, read_text
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError
from gla.model.state_files import first_few

log = logging.getLogger("gla")
Token: TypeAlias = str | int  # a word, or its index
_FORMS = "a vocabulary is a list of words, or an object from word to index or from index to word"
_WORD_AND_NUMBER = re.compile(r"\S+[\s,;]+-?[\d.]+|\d+[\s,;:]+\S+")
_WORD_PIECE = re.compile("##\\w+|[\u0120\u2581]\\w+|\\w+(@@|</w>)")


def _marked(names: str) -> re.Pattern[str]:
    return re.compile(rf"[<\[_#|]+({names})[>\]_#|]*", re.IGNORECASE)


# Each role's names in order of trust: "END" is a plain word where there is also an "<end>".
_START = (_marked("start|sos|bos|s|go|cls|startoftext"), re.compile("START|SOS|BOS|startseq"))
_END = (_marked("end|eos|/s|e|stop|sep|eoc|endoftext"), re.compile("END|EOS|endseq"))
PADDING, _UNKNOWN = _marked("pad(ding)?|null|blank"), _marked(r"unk(nown)?|oov|mask|unused\d*")
_NEVER_WRITTEN = (_START[0], _END[0], PADDING, _UNKNOWN, re.compile("PAD|UNK|unk|"))


@dataclass(frozen=True)
class SpecialTokens:
    """The user's choices. What they leave open is recognised by its usual names."""

    start_token: Token | None = None
    end_token: Token | None = None
    ban: Token | Sequence[Token] = ()
    allow: Token | Sequence[Token] = ()


def read_vocabulary(given: Any, size: int, specials: SpecialTokens) -> Vocabulary:
    """From a file, or what one would hold. `size` is the number of the decoder's words."""
    source, table = "the vocabulary", given
    try:
        if isinstance(given, str | os.PathLike):
            source, table = str(given), _read(Path(given), size)
        words = _words_of(table, size, specials)
        repeats = [word for word, count in Counter(filter(None, words)).items() if count > 1]
        if len(words) != size:
            raise ValueError(
                f"{len(words)} words, but the decoder has {size}; list each once at its index, "
                "with the special tokens that your code adds and without a heading"
            )
        is_complete = isinstance(table, Vocabulary) and specials == SpecialTokens()
        vocabulary: Vocabulary = table if is_complete else _with_specials(words, specials)
    except ValueError as cause:
        raise CheckpointError(f"{source}: {cause}") from cause
    if repeats:
        log.warning("%s: %r has several indices, which are written alike", source, repeats[0])
    if sum(bool(_WORD_PIECE.fullmatch(word)) for word in words) > size / 20:
        log.warning("%s holds word pieces, and gla writes a space between all tokens", source)
    found = [vocabulary.start], [vocabulary.end], vocabulary.banned
    shown = (_shown(tokens, words) for tokens in found)
    log.info("captions start with %s and end with %s; never written: %s", *shown)
    return vocabulary


def _read(path: Path, size: int) -> Any:
    if path.suffix in (".pkl", ".pickle", ".pt", ".pth", ".npy"):
        raise ValueError("gla loads no pickled vocabulary; save it as JSON or as one word a line")
    text = "" if ".json" in path.suffixes else read_text(path, CheckpointError)
    if ".json" in path.suffixes or re.match(r'\s*[\[{]\s*"', text):
        saved = read_json(path, CheckpointError)
        is_ours = isinstance(saved, dict) and isinstance(saved.get("banned"), list)
        return Vocabulary.read(path, CheckpointError) if is_ours else saved
    lines = [line.strip() for line in text.rstrip().split("\n")]
    words = [line for line in lines if line]
    if len(paired := list(filter(_WORD_AND_NUMBER.fullmatch, words))) > len(words) / 2:
        raise ValueError(
            f"lines such as {paired[0]!r} have two columns, and the number may be an index or a "
            "count; give one word a line in the order of the indices, or word-to-index JSON"
        )
    # Some tokenisers pad with the empty word. The decoder's size says whether a blank is one.
    return lines if len(lines) == size else words


def _words_of(table: Any, size: int, specials: SpecialTokens) -> Sequence[str]:
    if isinstance(table, Vocabulary):
        return table.words
    if isinstance(table, Sequence) and all(isinstance(word, str) for word in table):
        return table
    if not isinstance(table, Mapping):
        raise ValueError(f"it is {table!r:.40}; {_FORMS}")
    is_by_word = sum(map(_is_index, table.values())) >= sum(map(_is_index, table))
    words: dict[int, str] = {}
    for key, value in table.items():
        word, index = (key, value) if is_by_word else (value, key)
        if not _is_index(index) or not isinstance(word, str):
            raise ValueError(f"the entry {key!r} is {value!r:.40}; {_FORMS}")
        if not 0 <= int(index) < size or words.setdefault(int(index), word) != word:
            raise ValueError(
                f"{word!r} has the index {index}, but each word needs one of its own from 0 to "
                f"{size - 1}, and not its count"
            )
    # Many scripts count from 1 and keep 0 for padding, or give special tokens no word.
    wordless = {0, specials.start_token, specials.end_token, *_several(specials.ban)}
    if gaps := [index for index in range(size) if index not in words and index not in wordless]:
        raise ValueError(
            f"{len(words)} words, but the decoder has {size}, and index {gaps[0]} has none; add "
            "what is missing, or give the index to --start-token, --end-token or --ban"
        )
    return [words.get(index, "") for index in range(size)]


def _is_index(value: object) -> bool:
    if isinstance(value, str):
        return value.isdecimal()
    return isinstance(value, Real) and float(value).is_integer()


def _with_specials(words: Sequence[str], chosen: SpecialTokens) -> Vocabulary:
    every = range(len(words))
    # This is where special tokens usually are.
    ends = f"it starts with {_shown(every[:4], words)} and ends with {_shown(every[-4:], words)}"

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [index for index in every if pattern.fullmatch(words[index])]

    def indices(token: Token) -> list[int]:
        if not (found := [index for index in every if token in (index, words[index])]):
            raise ValueError(f"it has no token {token!r}; {ends}")
        return found

    def only(role: str, token: Token | None, usual: Sequence[re.Pattern[str]]) -> int:
        found = next(filter(None, map(matching, usual)), []) if token is None else indices(token)
        if len(found) != 1:
            fault = f"could be any of {_shown(found, words)}" if found else "has no usual name"
            raise ValueError(
                f"the {role} token {fault}; give its word or index to --{role}-token (one token "
                f"may both start and end); {ends}"
            )
        return found[0]

    start, end = only("start", chosen.start_token, _START), only("end", chosen.end_token, _END)
    banned = {start}.union(*map(matching, _NEVER_WRITTEN), *map(indices, _several(chosen.ban)))
    # The end token often starts captions or pads them too.
    banned.difference_update([end], *map(indices, _several(chosen.allow)))
    return Vocabulary(tuple(words), start, end, tuple(sorted(banned)))


def _several(tokens: Token | Sequence[Token]) -> Sequence[Token]:
    return [tokens] if isinstance(tokens, str | int) else tokens


def _shown(indices: Sequence[int], words: Sequence[str]) -> str:
    return first_few([f"{words[index]!r:.40} ({index})" for index in indices]) or "nothing"
