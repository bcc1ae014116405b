"""A user's vocabulary, as a word for each index."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

from gla.core.files import read_json, read_text
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError
from gla.importing.special_tokens import SpecialTokens

log = logging.getLogger("gla")
Words: TypeAlias = str | os.PathLike[str] | Sequence[str] | Mapping[Any, Any] | Vocabulary
_FORMS = "a vocabulary is a list of words, or an object from word to index or from index to word"
_WORD_AND_NUMBER = re.compile(r"\S+[\s,;]+-?[\d.]+|\d+[\s,;:]+\S+")
_WORD_PIECE = re.compile("##\\w+|[\u0120\u2581]\\w+|\\w+(@@|</w>)")


def read_vocabulary(given: Words, size: int, specials: SpecialTokens) -> Vocabulary:
    """`size` is the number of words that the decoder's tensors have."""
    source, table = "the vocabulary", given
    if isinstance(given, str | os.PathLike):
        source, table = str(given), _read(Path(given), size)
    known = table if isinstance(table, Vocabulary) else None
    words = list(known.words) if known else _words_of(table, size, specials, source)
    repeat = _first_repeat(words)
    if len(words) != size:
        cause = repeat if repeat and len(words) > size else _why_sizes_differ(len(words), size)
        raise CheckpointError(f"{source}: {len(words)} words, but the decoder has {size}; {cause}")
    if repeat:
        log.warning("%s: %s; both are written alike", source, repeat)
    if sum(bool(_WORD_PIECE.fullmatch(word)) for word in words) > size / 20:
        log.warning("%s holds word pieces, and gla writes a space between all tokens", source)
    return specials.vocabulary_of(words, source, known)


def _read(path: Path, size: int) -> Any:
    if path.suffix in (".pkl", ".pickle", ".pt", ".pth", ".npy"):
        raise CheckpointError(
            f"{path}: gla loads no pickled vocabulary; save it as JSON or as one word a line"
        )
    if ".json" not in path.suffixes:
        text = read_text(path, CheckpointError)
        if not re.match(r'\s*[\[{]\s*"', text):
            return _words_in_lines(text, size, path)
    saved = read_json(path, CheckpointError)
    is_ours = isinstance(saved, dict) and isinstance(saved.get("banned"), list)
    return Vocabulary.read(path, CheckpointError) if is_ours else saved


def _words_in_lines(text: str, size: int, path: Path) -> list[str]:
    lines = [line.strip() for line in text.rstrip().split("\n")]
    words = [line for line in lines if line]
    if len(paired := list(filter(_WORD_AND_NUMBER.fullmatch, words))) > len(words) / 2:
        raise CheckpointError(
            f"{path}: lines such as {paired[0]!r} have two columns, and the number may be an index "
            "or a count; give one word a line in the order of the indices, or word-to-index JSON"
        )
    # Some tokenisers pad with the empty word. The decoder's size says whether a blank is one.
    return lines if len(lines) == size else words


def _words_of(table: Any, size: int, specials: SpecialTokens, source: str) -> list[str]:
    if isinstance(table, Mapping):
        return _in_index_order(table, size, specials, source)
    if not isinstance(table, Sequence):
        raise CheckpointError(f"{source} is of type {type(table).__name__}; {_FORMS}")
    for index, word in enumerate(table):
        if not isinstance(word, str):
            raise CheckpointError(f"{source}: entry {index} is {word!r:.40}, not a word; {_FORMS}")
    return list(table)


def _in_index_order(
    table: Mapping[Any, Any], size: int, specials: SpecialTokens, source: str
) -> list[str]:
    words: dict[int, str] = {}
    for index, word in _pairs(table, source):
        if index in words:
            raise CheckpointError(
                f"{source}: {words[index]!r} and {word!r} both have the index {index}; each word "
                "needs an index of its own, and not its count"
            )
        if not 0 <= index < size:
            raise CheckpointError(
                f"{source}: {word!r} has the index {index}, but the decoder has {size} words, from "
                f"0 to {size - 1}, and the vocabulary has {len(table)}"
            )
        words[index] = word
    # Many scripts count from 1 and keep 0 for padding, or give special tokens no word.
    if gaps := sorted(set(range(1, size)) - words.keys() - specials.indices):
        raise CheckpointError(
            f"{source}: {len(words)} words, but the decoder has {size}, and index {gaps[0]} has "
            "none; add what is missing, or give the index to --start-token, --end-token or --ban"
        )
    return [words.get(index, "") for index in range(size)]


def _pairs(table: Mapping[Any, Any], source: str) -> list[tuple[int, str]]:
    def is_index(value: object) -> bool:
        if isinstance(value, str):
            return value.isdecimal()
        return isinstance(value, Real) and float(value).is_integer()

    by_word = sum(map(is_index, table.values())) >= sum(map(is_index, table))
    pairs = [(value, key) if by_word else (key, value) for key, value in table.items()]
    for key, (index, word) in zip(table, pairs, strict=True):
        if not is_index(index) or not isinstance(word, str):
            raise CheckpointError(f"{source}: the entry {key!r} is {table[key]!r:.40}; {_FORMS}")
    return [(int(index), word) for index, word in pairs]


def _first_repeat(words: list[str]) -> str | None:
    first: dict[str, int] = {}
    for index, word in enumerate(words):
        if word and first.setdefault(word, index) != index:
            return f"{word!r} is at both index {first[word]} and index {index}"
    return None


def _why_sizes_differ(found: int, size: int) -> str:
    if found < size:
        return "if your code adds special tokens, list them too, each at its index"
    return "check that it is this model's, and that it has no heading or words that your code drops"
