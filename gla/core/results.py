"""What captioning returns."""

from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from gla.errors import PhotoError


@dataclass(frozen=True)
class DetectedObject:
    label: str
    score: float
    box: tuple[float, float, float, float]  # left, top, right, bottom in the upright photo's pixels


@dataclass(frozen=True)
class Origin:
    """What a caption needs to draw itself, without the photo's own pixels."""

    untrained: bool = False
    size: tuple[int, int] | None = None  # the upright photo's width and height
    file: str | None = None  # read again when it is drawn,
    modified: int = 0  # if this is still its time in nanoseconds
    preview: bytes | None = None  # a small JPEG of a photo that has no file


@dataclass(frozen=True)
class Caption:
    text: str
    words: tuple[str, ...] = field(repr=False)
    tokens: tuple[int, ...] = field(repr=False)  # the words' numbers in the vocabulary
    score: float  # sum of log-probabilities, the end token's included
    cut_off: bool  # it reached max_length without ending
    objects: tuple[DetectedObject, ...] = field(repr=False)
    # [words, 1 + objects]: column 1 + i is objects[i], and column 0 is the rest of the photo
    attention: NDArray[np.float32] = field(repr=False, compare=False)
    alternatives: tuple["Caption", ...] = field(default=(), repr=False)  # best first
    error: None = field(default=None, repr=False)
    _origin: Origin = field(default=Origin(), repr=False, compare=False)
    # Each word's log-probability. With the end token's they add up to `score`.
    word_scores: tuple[float, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class FailedCaption:
    """Stands in a bad photo's place. Reading it like a `Caption` raises `error`."""

    error: PhotoError

    def __getattr__(self, name: str) -> NoReturn:
        if name != "error" and name in Caption.__dataclass_fields__:
            raise self.error
        raise AttributeError(name)


@dataclass(frozen=True)
class Backend:
    """What really runs."""

    encoder: str
    decoder: str
    device: str
    precision: str
    untrained: bool = False  # the bundle's weights are random, and its captions mean nothing

    def __str__(self) -> str:
        return (
            f"encoder {self.encoder}, decoder {self.decoder}, on {self.device} in {self.precision}"
            + (", untrained" if self.untrained else "")
        )
