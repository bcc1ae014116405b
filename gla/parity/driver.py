"""Photos through the reference and through each candidate, stage by stage.

Up to the tokens stage both sides get equal inputs, so that a fault shows at the stage that has it.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from gla.bundle.reader import Bundle
from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError, PhotoError
from gla.kernels.arrays import Forced
from gla.parity.candidates import BATCH_SIZES, Backends, Candidate
from gla.parity.decoder import (
    ReferenceDecoder,
    Search,
    first_parting,
    forced_errors,
    inputs_that_give,
    prediction_errors,
)
from gla.parity.encoder import compare_encodings
from gla.parity.libgla import Libgla
from gla.parity.limits import LIMITS, fault
from gla.parity.probe import QuantisedGraph
from gla.parity.reference import LoadedModel, identity_faults
from gla.parity.report import ALL_PHOTOS, Report, Run
from gla.photos.pixels import UnreadablePhoto, load_pixels
from gla.runtime.protocols import Encoded, EncoderBackend

log = logging.getLogger("gla")
# Sequences and steps of the sweep over all words. They are short because a long run of nonsense
# makes an LSTM chaotic, and would measure that and not the export.
SWEEP_SHAPE = (128, 4)
# Takes a batch's pixels, the reference's encoding and the words [B, T] of its captions.
Watcher = Callable[[NDArray[np.uint8], Encoded, np.ndarray], None]


def compare(
    model: LoadedModel,
    bundle: Bundle,
    candidates: Sequence[Candidate],
    photos: Sequence[Path],
    watch: Watcher | None = None,
) -> Report:
    """The report of every candidate on every photo. It goes on past any fault but of identity."""
    return Report.of(*measure(model, bundle, candidates, photos, watch))


def measure(
    model: LoadedModel,
    bundle: Bundle,
    candidates: Sequence[Candidate],
    photos: Sequence[Path],
    watch: Watcher | None = None,
) -> tuple[list[Run], list[dict[str, str]]]:
    """Each candidate's differences, not yet judged, and the photos that cannot be read."""
    runs = [_run_of(candidate, bundle.manifest.precision) for candidate in candidates]
    unreadable: list[dict[str, str]] = []
    if faults := list(identity_faults(model, bundle)):
        for run in runs:
            run.tally.fail("identity", ALL_PHOTOS, "; ".join(faults))
        return runs, unreadable

    batch = None
    with tqdm(photos, unit="photo", leave=False, disable=None) as progress:
        for names, pixels in _batches(iter(progress), bundle.manifest.image_size, unreadable):
            batch = _Batch(model, bundle.manifest.precision, names, pixels)
            if watch:
                watch(pixels, batch.expected.encoded, batch.expected.words)
            for candidate, run in zip(candidates, runs, strict=True):
                batch.check(candidate, run)
    if batch is None:
        cause = "{photo}: {reason}".format_map(unreadable[0])
        raise PhotoError(f"none of the photos can be read ({cause}); check --photos")

    sweeping = []
    for candidate, run in zip(candidates, runs, strict=True):
        if isinstance(candidate, Backends):
            if isinstance(candidate.encoder, QuantisedGraph):
                run.tally.record(ALL_PHOTOS, {"unused_range": candidate.encoder.unused_ranges()})
            if candidate.sweeps_words:
                sweeping.append((candidate, run))
    if sweeping:
        batch.sweep_words(sweeping)
    return runs, unreadable


def _run_of(candidate: Candidate, precision: str) -> Run:
    if isinstance(candidate, Libgla):
        names = f"libgla {candidate.encoder}", f"libgla {candidate.decoder}"
        return Run(*names, precision, precision)
    names = candidate.encoder.name, candidate.decoder.name
    return Run(*names, precision, candidate.decoder_precision, candidate.facts)


def _batches(
    photos: Iterator[Path], size: int, unreadable: list[dict[str, str]]
) -> Iterator[tuple[list[str], NDArray[np.uint8]]]:
    """Paths and pixels, in batches of each size in turn."""

    def readable() -> Iterator[tuple[str, NDArray[np.uint8]]]:
        for photo in photos:
            try:
                yield str(photo), load_pixels(photo, size).square
            except UnreadablePhoto as cause:
                unreadable.append({"photo": str(photo), "reason": str(cause)})

    loaded = readable()
    for count in itertools.cycle(BATCH_SIZES):
        if not (batch := list(itertools.islice(loaded, count))):
            return
        yield [name for name, _ in batch], np.stack([pixels for _, pixels in batch])


def _has_finite_objects(found: Encoded) -> bool:
    is_shown = found.mask[1 : 1 + len(found.scores)]
    return bool(np.isfinite(found.scores).all() and np.isfinite(found.boxes[is_shown]).all())


class _Decoded(NamedTuple):
    """An encoder's output for a batch, and what the reference decoder makes of it."""

    encoded: Encoded
    beams: list[list[Hypothesis]]
    words: np.ndarray  # [B, T] the inputs that give the best hypotheses
    forced: Forced

    def inputs(self, photo: int) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.encoded.features)[photo, None], self.encoded.mask[photo, None]

    def per_step(self, errors: dict[str, np.ndarray], photo: int) -> dict[str, Any]:
        steps = self.beams[photo][0].length
        return {name: dict(enumerate(error[photo, :steps])) for name, error in errors.items()}


class _Batch:
    def __init__(
        self, model: LoadedModel, precision: str, names: list[str], pixels: NDArray[np.uint8]
    ) -> None:
        self._model, self._limits = model, LIMITS[precision]
        self._names, self._pixels = names, pixels
        self._reference = ReferenceDecoder(model.decoder, model.vocabulary)
        self._options = model.search_options
        with torch.inference_mode():
            encoded = model.encoder(torch.tensor(pixels)).numpy()
        self.expected = self._decode(encoded)
        if not all(self.expected.beams):
            raise fault("tokens", "the reference itself gives NaN")
        self._encodings: dict[EncoderBackend, tuple[_Decoded, list[dict[str, Any]]]] = {}

    def check(self, candidate: Candidate, run: Run) -> None:
        stage = "objects"
        try:
            if isinstance(candidate, Libgla):
                self._check_libgla(candidate, run)
            elif len(run.captions) < (candidate.most_photos or math.inf):
                found, differences = self._encode(candidate.encoder)
                stage = "attention"
                self._check_decoder(candidate, run, found, differences)
        except GlaError as error:
            for name in self._names:
                run.tally.fail(stage, name, str(error))

    def sweep_words(self, runs: Sequence[tuple[Backends, Run]]) -> None:
        """A few captions read few rows of the embedding, so feed the decoders all of them."""
        total, chunk = len(self._model.vocabulary), math.prod(SWEEP_SHAPE)
        photos = np.arange(SWEEP_SHAPE[0]) % len(self._names)
        encoded = self.expected.encoded
        inputs = np.asarray(encoded.features)[photos], encoded.mask[photos]
        for first in range(0, total, chunk):
            words = np.arange(first, first + chunk) % total
            arguments = *inputs, words.reshape(SWEEP_SHAPE)
            expected = self._reference.force(*arguments)
            for candidate, run in runs:
                try:
                    errors = forced_errors(expected, candidate.decoder.force(*arguments))
                except GlaError as error:
                    run.tally.fail("attention", ALL_PHOTOS, str(error))
                    continue
                for name, values in errors.items():
                    # A word's largest error, if a small vocabulary feeds it more than once.
                    flat = np.nan_to_num(values.ravel(), nan=np.inf)
                    by_word = dict(sorted(zip(words.tolist(), flat, strict=True)))
                    run.tally.record(ALL_PHOTOS, {f"sweep_{name}": by_word})

    def _decode(self, encoded: Encoded) -> _Decoded:
        beams = self._reference.search(encoded.features, encoded.mask, self._options)
        words = inputs_that_give(beams, self._model.vocabulary.start)
        return _Decoded(encoded, beams, words, self._reference.force(*encoded[:2], words))

    def _encode(self, encoder: EncoderBackend) -> tuple[_Decoded, list[dict[str, Any]]]:
        if encoder not in self._encodings:
            found = encoder.encode(self._pixels)
            found = found._replace(features=np.asarray(found.features))
            ours, theirs = (
                [part.shape for part in e.outputs().values()]
                for e in (self.expected.encoded, found)
            )
            if ours != theirs:
                raise GlaError(f"the encoder's outputs have the shapes {theirs}, and not {ours}")
            differences = [self._compare(i, found.of(i)) for i in range(len(self._names))]
            self._encodings[encoder] = self._decode(found), differences
        return self._encodings[encoder]

    def _compare(self, i: int, found: Encoded) -> dict[str, Any]:
        expected = self.expected.encoded.of(i)
        return compare_encodings(
            self._model.encoder, self._pixels[i], expected, found, self._limits
        )

    def _check_decoder(
        self, candidate: Backends, run: Run, found: _Decoded, differences: list[dict[str, Any]]
    ) -> None:
        decoder, expected, inputs = candidate.decoder, self.expected, found.encoded[:2]
        forced = decoder.force(*inputs, found.words)
        on_equal_features = forced_errors(found.forced, forced)
        if not np.array_equal(found.words, expected.words):
            forced = decoder.force(*inputs, expected.words)
        end_to_end = prediction_errors(expected.forced, forced)

        for i, beam in enumerate(decoder.search(*inputs, self._options)):
            name, search = self._names[i], partial(decoder.search, *found.inputs(i))
            run.tally.record(name, differences[i])
            if not _has_finite_objects(found.encoded.of(i)):
                run.tally.fail("objects", name, "a score or a box is NaN or infinite")
            elif not found.beams[i]:
                run.tally.fail("features", name, "they hold NaN or infinity")
            else:
                run.tally.record(name, found.per_step(on_equal_features, i))
                self._check_search(run, i, found, beam, search)
            if beam:
                is_tie = differences[i]["encoder_near_ties"]
                if not (is_tie and self._limits.is_exact):
                    run.tally.record(name, expected.per_step(end_to_end, i))
                self._check_caption(run, i, beam[0], search, is_tie)

    def _check_search(
        self, run: Run, i: int, found: _Decoded, beam: list[Hypothesis], search: Search
    ) -> None:
        name, best = self._names[i], found.beams[i][0]
        if len(beam) != len(found.beams[i]):
            detail = f"the search gives {len(beam)} captions, and not {len(found.beams[i])}"
            run.tally.fail("tokens", name, detail)
        elif beam[0].tokens == best.tokens:
            errors = {
                "search_score": abs(beam[0].score - best.score) / best.length,
                "search_attention": np.abs(beam[0].attention - best.attention).max(initial=0),
            }
            run.tally.record(name, {**errors, "search_near_ties": False})
        else:
            step, gap = self._parting(found, i, search)
            run.tally.record(name, {"near_tie": {step: gap}, "search_near_ties": True})
            if best.tokens == self.expected.beams[i][0].tokens:
                run.excuse("near-tie", "tokens", name, f"the choices are {gap:.3g} apart", step)

    def _check_caption(
        self, run: Run, i: int, found: Hypothesis, search: Search, is_tie: bool
    ) -> None:
        """From photo to caption. `is_tie` says that a near-tie changed the encoder's rows."""
        name, best, is_exact = self._names[i], self.expected.beams[i][0], self._limits.is_exact
        words = self._model.vocabulary.words
        run.captions[name] = [words[t] for t in best.tokens], [words[t] for t in found.tokens]
        is_changed = found.tokens != best.tokens
        run.tally.record(name, {"changed_captions": is_changed})
        if not (is_tie and is_exact):
            inputs = self.expected.inputs(i)
            score = self._reference.score(*inputs, found) if is_changed else best.score
            run.tally.record(name, {"caption_score": abs(found.score - score) / found.length})
        if not is_changed:
            return
        if not is_exact:
            # Features within these limits move a score by more than any useful near-tie.
            run.excuse("rounding", "captions", name, "within the limits, but the caption changes")
        elif is_tie:
            run.excuse("near-tie", "objects", name, "a row is level with the cut")
        else:
            step, gap = self._parting(self.expected, i, search)
            run.tally.record(name, {"caption_near_tie": {step: gap}})
            run.excuse("near-tie", "captions", name, f"the choices are {gap:.3g} apart", step)

    def _parting(self, side: _Decoded, i: int, search: Search) -> tuple[int, float]:
        return first_parting(
            partial(self._reference.search, *side.inputs(i)),
            search,
            partial(self._reference.score, *side.inputs(i)),
            self._options,
            len(self._options.tokenised(self._model.vocabulary).prefix),
        )

    def _check_libgla(self, libgla: Libgla, run: Run) -> None:
        """Its interface shows pixels, the unmasked objects and captions, but no features."""
        photos: list[Path | NDArray[np.uint8]] = []
        for name, pixels in zip(self._names, self._pixels, strict=True):
            try:
                own = libgla.preprocess(Path(name), len(pixels))
            except GlaError as error:
                run.tally.fail("pixels", name, str(error))
                own = None
            if own is not None:
                run.tally.record(name, {"pixels": np.abs(own.astype(int) - pixels).mean()})
            photos.append(Path(name) if own is not None and np.array_equal(own, pixels) else pixels)

        def search(i: int, options: SearchOptions) -> list[list[Hypothesis]]:
            return [libgla.run(photos[i : i + 1], options)[0].beam]

        vocabulary, labels = self._model.vocabulary.words, self._model.encoder.label_names
        for i, result in enumerate(libgla.run(photos)):
            name, best, expected = self._names[i], result.beam[0], self.expected.beams[i]
            said = [*result.words, *result.label_names]
            meant = [vocabulary[token] for token in best.tokens]
            meant += [labels[n] if 0 <= n < len(labels) else str(n) for n in result.labels]
            if said != meant:
                run.tally.fail("identity", name, f"it says {said} for {meant}")
            if len(result.beam) != len(expected):
                detail = f"the search gives {len(result.beam)} captions, and not {len(expected)}"
                run.tally.fail("tokens", name, detail)
            threshold = self._model.encoder.config.score_threshold
            differences = self._compare(i, result.padded(self.expected.encoded.of(i), threshold))
            run.tally.record(name, differences)
            self._check_caption(run, i, best, partial(search, i), differences["encoder_near_ties"])
