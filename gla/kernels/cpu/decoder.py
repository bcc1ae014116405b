"""Python's handle on the fused C++ decoder."""

import ctypes
import itertools

import numpy as np
from numpy.typing import NDArray

from gla.core.folded import DecoderShape, FoldedWeights
from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.kernels import native
from gla.kernels.arrays import Beams, Features, Forced, checked_photos


def instruction_sets() -> list[str]:
    """Those that this CPU has, fastest first."""
    name_of = native.library().gla_cpu_isa
    name_of.argtypes, name_of.restype = [ctypes.c_size_t], ctypes.c_char_p
    return [name.decode() for name in itertools.takewhile(bool, map(name_of, itertools.count()))]


class FusedCpuDecoder:
    """Safe to share between threads, and across fork."""

    def __init__(
        self,
        shape: DecoderShape,
        weights: FoldedWeights,
        precision: str,
        vocabulary: Vocabulary,
        threads: int,
        instruction_set: str | None = None,
    ) -> None:
        available = instruction_sets()
        choice = available.index(instruction_set) if instruction_set else 0
        self.name = f"fused-{available[choice]}"
        self._shape, self._vocabulary, self._threads = shape, vocabulary, int(threads)
        self._model = native.Handle("gla_cpu_close")
        native.call(
            "gla_cpu_open",
            ctypes.c_size_t(choice),
            *native.model_structs(shape, weights, precision, vocabulary),
            int(precision == "int8"),
            ctypes.byref(self._model.pointer),
        )

    def search(
        self, features: Features, mask: NDArray[np.bool_], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        beams = Beams.allocate(len(features), self._shape.features, options)
        native.call(
            "gla_cpu_search",
            self._model.pointer,
            self._photos(features, mask),
            native.options_struct(options.tokenised(self._vocabulary)),
            self._threads,
            native.Beams(**beams._asdict()),
        )
        return beams.hypotheses(options)

    def force(
        self, features: Features, mask: NDArray[np.bool_], words: NDArray[np.integer]
    ) -> Forced:
        forced = Forced.allocate(len(features), words, self._shape)
        inputs = np.ascontiguousarray(words, np.int32)
        native.call(
            "gla_cpu_force",
            self._model.pointer,
            self._photos(features, mask),
            native.Forcing(length=words.shape[1], words=inputs, **forced._asdict()),
            self._threads,
        )
        return forced

    def _photos(self, features: Features, mask: NDArray[np.bool_]) -> native.Photos:
        features, mask = checked_photos(self._shape, features, mask)
        return native.Photos(count=len(mask), features=features, mask=mask)
