"""The options and results of beam search, the same for the reference and every back end."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
    beam_size: int = 3
    min_length: int = 1  # words before the end token is allowed
    max_length: int = 20  # steps, so words plus the end token
    length_penalty: float = 0.0  # results are ordered by score / length ** length_penalty
    n_best: int | None = None  # None returns the whole beam

    def __post_init__(self) -> None:
        check_count("beam_size", self.beam_size, 1, MAX_BEAM)
        check_count("max_length", self.max_length, 1, MAX_LENGTH)
        check_count("min_length", self.min_length, 0, self.max_length)
        if self.n_best is not None:
            check_count("n_best", self.n_best, 1, self.beam_size)
        penalty = self.length_penalty
        if not isinstance(penalty, numbers.Real) or not math.fabs(penalty) <= 10:
            raise OptionError(f"length_penalty must be a number from -10 to 10, not {penalty!r}")


@dataclass(frozen=True, eq=False)
class Hypothesis:
    tokens: tuple[int, ...]  # without the start and end tokens
    score: float  # sum of log-probabilities, the end token's included
    cut_off: bool  # it reached max_length without ending
    attention: NDArray[np.float32]  # [len(tokens), 1+n]

    @property
    def length(self) -> int:
        return len(self.tokens) + (not self.cut_off)


def best_first(beam: Iterable[Hypothesis], options: SearchOptions) -> list[Hypothesis]:
    """The final order of a beam that is given in slot order."""
    ranked = sorted(beam, key=lambda found: -found.score / found.length**options.length_penalty)
    return ranked[: options.n_best]
