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
    """What a caption needs to draw itself, with no pixels and no path that was not given."""

    untrained: bool = False
    size: tuple[int, int] | None = None  # the upright photo's width and height
    file: str | None = None  # as it was given; it is read again to be drawn,
    modified: int = 0  # if this is still its time in nanoseconds


@dataclass(frozen=True)
class Caption:
    """One photo's caption. A notebook draws its attention, over its photo if that is a file.

    Attributes:
        text, words, tokens: the caption, its words, and their indices in the vocabulary.
        keywords: up to eight things that the model is sure of, best first.
        confidence: from 0 to 1, about the chance that the caption names the subject and invents
            nothing. It is None, and there are no keywords, if the model cannot give them.
        score: the sum of the log-probabilities, the end token's included.
        word_scores: each word's log-probability.
        cut_off: whether it reached max_length without ending.
        objects: what the detector found, each with a label, a score and a box.
        attention: [words, 1 + objects]. Column 1 + i is objects[i]. Column 0 is the whole scene,
            with any of the model's features that have no box.
        alternatives: the beam's other captions, best first.
        error: None. A photo that fails gets a `FailedCaption`, whose `error` says why.
    """

    text: str
    words: tuple[str, ...] = field(repr=False)
    tokens: tuple[int, ...] = field(repr=False)
    score: float
    cut_off: bool
    objects: tuple[DetectedObject, ...] = field(repr=False)
    attention: NDArray[np.float32] = field(repr=False, compare=False)
    alternatives: tuple["Caption", ...] = field(default=(), repr=False)
    error: None = field(default=None, repr=False)
    _origin: Origin = field(default=Origin(), repr=False, compare=False)
    word_scores: tuple[float, ...] = field(default=(), repr=False)
    keywords: tuple[str, ...] = ()
    confidence: float | None = None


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
