"""The decoder's ONNX graphs under a numpy beam search. It needs no compiler."""

import numpy as np
from numpy.typing import NDArray

from gla.bundle.manifest import DECODER_MEMORY, DECODER_PREPARE, DECODER_STATE, DECODER_STEP
from gla.bundle.reader import Bundle
from gla.core.bans import banned_words
from gla.core.search import Hypothesis, SearchOptions
from gla.kernels.arrays import Beams, Features, Forced, checked_photos
from gla.runtime.onnx_session import Session

Tensors = dict[str, np.ndarray]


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
        batch, beam, end = len(features), options.beam_size, self._vocabulary.end
        rules = options.tokenised(self._vocabulary)
        memory, state, is_finite = self._start(features, mask, beam)
        scores, lengths, tokens, attentions, word_scores = Beams.allocate(
            batch, self._shape.features, options
        )
        scores[is_finite, 0] = 0
        words = np.full((batch, beam), self._vocabulary.start)
        finished = np.zeros((batch, beam), bool)
        photo = np.arange(batch)[:, None]

        for step in range(options.max_length):
            if (finished | np.isneginf(scores)).all():
                break
            log_probabilities, attention, state = self._run_step(words.ravel(), state, memory)
            candidates = log_probabilities.reshape(batch, beam, -1)
            candidates[np.isnan(candidates) | finished[..., None]] = -np.inf
            is_banned = banned_words(tokens[:, :, :step], rules, self._vocabulary)
            np.copyto(candidates, -np.inf, where=is_banned)
            candidates[finished, end] = 0

            scores, chosen = _best((scores[..., None] + candidates).reshape(batch, -1), beam)
            parent, words = np.divmod(chosen, self._shape.words)
            state = {name: part[(photo * beam + parent).ravel()] for name, part in state.items()}
            attentions[:, :, step] = attention.reshape(batch, beam, -1)
            finished = words == end
            lengths = lengths[photo, parent] + ~finished
            tokens, attentions = tokens[photo, parent], attentions[photo, parent]
            tokens[:, :, step] = words
            word_scores = word_scores[photo, parent]
            word_scores[:, :, step] = candidates[photo, parent, words]
        return Beams(scores, lengths, tokens, attentions, word_scores).hypotheses(options)

    def force(
        self, features: Features, mask: NDArray[np.bool_], words: NDArray[np.integer]
    ) -> Forced:
        forced = Forced.allocate(len(features), words, self._shape)
        memory, state, _ = self._start(features, mask, 1)
        for step, inputs in enumerate(words.T):
            log_probabilities, attention, state = self._run_step(inputs, state, memory)
            forced.log_probabilities[:, step] = log_probabilities
            forced.attention[:, step] = attention
        return forced

    def _start(
        self, features: Features, mask: NDArray[np.bool_], beam: int
    ) -> tuple[Tensors, Tensors, np.ndarray]:
        """Memory and state with one row a hypothesis, and which photos' features are finite."""
        features, mask = checked_photos(self._shape, features, mask)
        prepared = self._prepare.run(DECODER_MEMORY, features=features, mask=mask)
        memory = {n: part.repeat(beam, 0) for n, part in zip(DECODER_MEMORY, prepared, strict=True)}
        zeros = np.zeros((len(features) * beam, self._shape.hidden_width), np.float32)
        return (
            memory,
            dict.fromkeys(DECODER_STATE, zeros),
            np.isfinite(prepared[0]).all(axis=(1, 2)),
        )

    def _run_step(
        self, words: np.ndarray, state: Tensors, memory: Tensors
    ) -> tuple[np.ndarray, np.ndarray, Tensors]:
        outputs = ("log_probabilities", "attention", *(f"next_{name}" for name in DECODER_STATE))
        log_probabilities, attention, *new_state = self._step.run(
            outputs, words=words.astype(np.int64), **state, **memory
        )
        return log_probabilities, attention, dict(zip(DECODER_STATE, new_state, strict=True))


def _best(candidates: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest of each row of [B, N]. argmax gives a tie to the lower index."""
    photo = np.arange(len(candidates))
    values, indices = [], []
    for _ in range(count):
        indices.append(candidates.argmax(axis=1))
        values.append(candidates[photo, indices[-1]])
        candidates[photo, indices[-1]] = -np.inf
    return np.stack(values, axis=1), np.stack(indices, axis=1)
