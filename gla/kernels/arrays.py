"""The arrays that go into and come out of a fused decoder."""

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gla.core.folded import DecoderShape
from gla.core.search import Hypothesis, SearchOptions


class DeviceFeatures(Protocol):
    """fp32 features in a GPU's memory. `np.asarray` copies them to the host."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> "DeviceFeatures": ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float32]: ...


Features: TypeAlias = NDArray[np.float32] | DeviceFeatures  # [B, F, D]


def check_photos(shape: DecoderShape, features: Features, mask: NDArray[np.bool_]) -> None:
    expected = (len(features), shape.features, shape.feature_width)
    if features.shape != expected or mask.shape != expected[:2]:
        raise ValueError(
            f"features {features.shape} and mask {mask.shape} must be {expected} and {expected[:2]}"
        )


def checked_photos(
    shape: DecoderShape, features: Features, mask: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """On the host, and laid out as native code reads them."""
    check_photos(shape, features, mask)
    return np.require(features, np.float32, ["C", "A"]), np.require(mask, np.bool_, ["C", "A"])


class Beams(NamedTuple):
    """`Beams` of core/model.h."""

    scores: NDArray[np.float32]  # [B, K] -inf in an empty slot
    lengths: NDArray[np.int32]  # [B, K]
    tokens: NDArray[np.int32]  # [B, K, T]
    attention: NDArray[np.float32]  # [B, K, T, F]
    word_scores: NDArray[np.float32]  # [B, K, T] each token's log-probability

    @classmethod
    def allocate(cls, photos: int, features: int, options: SearchOptions) -> "Beams":
        slots = (photos, options.beam_size)
        steps = (*slots, options.max_length)
        return cls(
            np.full(slots, -np.inf, np.float32),
            np.zeros(slots, np.int32),
            np.zeros(steps, np.int32),
            np.zeros((*steps, features), np.float32),
            np.zeros(steps, np.float32),
        )

    def hypotheses(self, options: SearchOptions) -> list[list[Hypothesis]]:
        """Each photo's, best first; none for a photo whose features were not finite."""
        costs = -self.scores
        if options.length_penalty:
            with_end = np.clip(self.lengths + 1, 1, options.max_length)
            costs = costs / with_end ** float(options.length_penalty)
        slots = costs.argsort(axis=1, kind="stable")[:, : options.n_best]
        kept = np.arange(len(slots))[:, None], slots
        # Indexing copies, so no result points into a buffer that the decoder reuses.
        attention = self.attention[kept]
        parts = (self.scores, self.lengths, self.tokens, self.word_scores)
        return [
            [
                Hypothesis(
                    tuple(tokens[:length]),
                    score,
                    length == options.max_length,
                    attention[photo, rank, :length],
                    tuple(word_scores[:length]),
                )
                for rank, (score, length, tokens, word_scores) in enumerate(zip(*beam, strict=True))
                if score > -np.inf
            ]
            for photo, beam in enumerate(zip(*(part[kept].tolist() for part in parts), strict=True))
        ]


class Forced(NamedTuple):
    """What teacher forcing gives."""

    log_probabilities: NDArray[np.float32]  # [B, T, V]
    attention: NDArray[np.float32]  # [B, T, F]

    @classmethod
    def allocate(cls, photos: int, words: NDArray[np.integer], shape: DecoderShape) -> "Forced":
        if words.ndim != 2 or len(words) != photos:
            raise ValueError(f"words must be [{photos}, T], not {words.shape}")
        if not ((words >= 0) & (words < shape.words)).all():
            raise ValueError(f"words must be from 0 to {shape.words - 1}")
        return cls(
            np.empty((*words.shape, shape.words), np.float32),
            np.empty((*words.shape, shape.features), np.float32),
        )
