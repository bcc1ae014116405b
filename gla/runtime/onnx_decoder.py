"""The decoder's ONNX graphs under a numpy beam search. It needs no compiler."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gla.bundle.manifest import DECODER_MEMORY, DECODER_PREPARE, DECODER_STATE, DECODER_STEP
from gla.bundle.reader import Bundle
from gla.core.search import Hypothesis, SearchOptions
from gla.kernels.arrays import Features, Forced, checked_photos
from gla.runtime.numpy_search import Shortlist, numpy_search
from gla.runtime.onnx_session import Session

Arrays = Sequence[np.ndarray]
_STEP_OUTPUTS = ("log_probabilities", "attention", *(f"next_{name}" for name in DECODER_STATE))


class OnnxDecoder:
    name = "onnxruntime-cpu"

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._shape = shape = bundle.manifest.decoder
        self._vocabulary = bundle.vocabulary
        self._prepare = Session(bundle.folder / DECODER_PREPARE, threads)
        self._prepare.check_shapes(features=(shape.features, shape.feature_width))
        self._step = Session(bundle.folder / DECODER_STEP, threads)
        self._step.check_shapes(h1=(shape.hidden_width,), log_probabilities=(shape.words,))

    def search(
        self, features: Features, mask: NDArray[np.bool_], options: SearchOptions
    ) -> list[list[Hypothesis]]:
        memory = self._memory(features, mask, options.beam_size)
        is_finite = np.isfinite(memory[0]).all(axis=(1, 2)).reshape(-1, options.beam_size, 1)

        def run_step(_: int, words: np.ndarray, state: Arrays, banned: np.ndarray) -> Shortlist:
            # The graph takes each hypothesis as a row of its batch.
            rows = [part.reshape(words.size, *part.shape[2:]) for part in (words, *state)]
            outputs = (a.reshape(*words.shape, a.shape[1]) for a in self._run_step(*rows, *memory))
            gains, attention, *state = outputs
            gains[np.isnan(gains) | banned | ~is_finite] = -np.inf
            return Shortlist(*_best(gains, options.beam_size), state, attention)

        return numpy_search(run_step, len(features), self._shape, self._vocabulary, options)

    def force(
        self, features: Features, mask: NDArray[np.bool_], words: NDArray[np.integer]
    ) -> Forced:
        forced = Forced.allocate(len(features), words, self._shape)
        memory = self._memory(features, mask, 1)
        state = [np.zeros((len(features), self._shape.hidden_width), np.float32)] * 4
        for step, inputs in enumerate(words.astype(np.int64).T):
            log_probabilities, attention, *state = self._run_step(inputs, *state, *memory)
            forced.log_probabilities[:, step] = log_probabilities
            forced.attention[:, step] = attention
        return forced

    def _memory(self, features: Features, mask: NDArray[np.bool_], beam: int) -> Arrays:
        """With one row for each hypothesis."""
        features, mask = checked_photos(self._shape, features, mask)
        prepared = self._prepare.run(DECODER_MEMORY, features=features, mask=mask)
        return [part.repeat(beam, 0) for part in prepared]

    def _run_step(self, *inputs: np.ndarray) -> Arrays:
        names = "words", *DECODER_STATE, *DECODER_MEMORY
        return self._step.run(_STEP_OUTPUTS, **dict(zip(names, inputs, strict=True)))


def _best(gains: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest along the last axis, and their indices. argmax gives a tie to the lower one."""
    values, indices = [], []
    for _ in range(count):
        indices.append(best := gains.argmax(axis=-1, keepdims=True))
        values.append(np.take_along_axis(gains, best, axis=-1))
        np.put_along_axis(gains, best, -np.inf, axis=-1)
    return np.concatenate(values, axis=-1), np.concatenate(indices, axis=-1)
