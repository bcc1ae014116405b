"""The arrays that go into and come out of a fused decoder."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gla.core.folded import DecoderShape
from gla.core.search import Hypothesis, SearchOptions, best_first
from gla.kernels.cuda.gpu import DeviceArray

Features: TypeAlias = NDArray[np.float32] | DeviceArray  # [B, F, D]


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

    @classmethod
    def allocate(cls, photos: int, features: int, options: SearchOptions) -> "Beams":
        slots = (photos, options.beam_size)
        return cls(
            np.full(slots, -np.inf, np.float32),
            np.zeros(slots, np.int32),
            np.zeros((*slots, options.max_length), np.int32),
            np.zeros((*slots, options.max_length, features), np.float32),
        )

    def hypotheses(self, options: SearchOptions) -> list[list[Hypothesis]]:
        """Each photo's, best first; none for a photo whose features were not finite."""
        scores, lengths, tokens = self.scores.tolist(), self.lengths.tolist(), self.tokens.tolist()

        def hypothesis(photo: int, slot: int) -> Hypothesis:
            length = lengths[photo][slot]
            return Hypothesis(
                tuple(tokens[photo][slot][:length]),
                scores[photo][slot],
                length == options.max_length,
                self.attention[photo, slot, :length].copy(),
            )

        return [
            best_first(
                [hypothesis(photo, s) for s, score in enumerate(beam) if score > -np.inf], options
            )
            for photo, beam in enumerate(scores)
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
