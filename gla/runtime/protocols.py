"""What the Captioner asks of an encoder and of a decoder."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gla.core.search import Hypothesis, SearchOptions
from gla.kernels.arrays import Features, Forced

# [B, S, S, 3]. A list of photos is not stacked beforehand, so that a GPU's are copied only once.
Squares: TypeAlias = NDArray[np.uint8] | Sequence[NDArray[np.uint8]]


class Encoded(NamedTuple):
    features: Features  # [B, 1+n+k, D] the scene, n objects, then k rows that have no box
    mask: NDArray[np.bool_]  # [B, 1+n+k]
    boxes: NDArray[np.float32]  # [B, n, 4] left, top, right, bottom as fractions
    labels: NDArray[np.int64]  # [B, n]
    scores: NDArray[np.float32]  # [B, n]
    keywords: NDArray[np.int64] | None = None  # [B, 8] labels, best first, then -1
    support: NDArray[np.float32] | None = None  # [B, V] over 0 if seen, under 0 if not

    def outputs(self) -> dict[str, Any]:
        """The five or seven that this encoder gives, by name."""
        return {name: part for name, part in self._asdict().items() if part is not None}

    def of(self, photo: int) -> "Encoded":
        """One photo's, without the batch axis."""
        return Encoded._make(None if part is None else part[photo] for part in self)


class EncoderBackend(Protocol):
    name: str

    def encode(self, pixels: Squares, upcoming: Squares | None = None) -> Encoded:
        """`upcoming`, the likely next call's pixels, may be uploaded early."""


class DecoderBackend(Protocol):
    name: str

    def search(
        self, features: Features, mask: NDArray[np.bool_], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        """Each photo's hypotheses, best first; none if its numbers were not finite."""

    def force(
        self, features: Features, mask: NDArray[np.bool_], words: NDArray[np.integer]
    ) -> Forced:
        """Teacher forcing, with `words` [B, T] as the steps' inputs."""
