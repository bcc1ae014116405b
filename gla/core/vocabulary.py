"""A model's words, and which of them are not words."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from gla.core.files import read_json, write_json
from gla.errors import GlaError


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]
    start: int
    end: int
    banned: tuple[int, ...]  # special tokens that a caption never holds

    def __post_init__(self) -> None:
        if not all(isinstance(word, str) for word in self.words):
            raise ValueError("every word must be a string")
        for token in (self.start, self.end, *self.banned):
            if not isinstance(token, int) or not 0 <= token < len(self):
                raise ValueError(f"special token {token!r} is not among the {len(self)} words")
        if self.end in self.banned:
            raise ValueError("the end token is banned")
        if len({self.end, *self.banned}) == len(self):
            raise ValueError("there are only special tokens")

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def with_specials(cls, words: Iterable[str]) -> "Vocabulary":
        return cls(("<start>", "<end>", "<unk>", *words), start=0, end=1, banned=(0, 2))

    @classmethod
    def read(cls, path: Path, error: type[GlaError]) -> "Vocabulary":
        saved = read_json(path, error)
        try:
            return cls(tuple(saved["words"]), saved["start"], saved["end"], tuple(saved["banned"]))
        except (KeyError, TypeError, ValueError) as cause:
            raise error(f"{path}: not a vocabulary: {cause!r}") from cause

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))
