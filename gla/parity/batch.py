"""A batch of photos through the reference and through each back end, from pixels to captions.

A decoder and the reference's get equal features, so that a fault shows at the stage that has it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gla.core.search import Hypothesis
from gla.errors import ParityError
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.model.checkpoint import LoadedModel
from gla.parity.decoder import ReferenceDecoder, Search, first_parting
from gla.parity.encoder import compare_encodings, crosses_threshold, output_fault
from gla.parity.libgla import Libgla
from gla.parity.reference import encode, text_of
from gla.parity.routes import Route
from gla.parity.sample import Photo, stacked
from gla.parity.tally import Report, Tally
from gla.runtime.protocols import Encoded

Beam = list[Hypothesis]


class Batch:
    def __init__(self, model: LoadedModel, photos: Sequence[Photo], report: Report) -> None:
        self._model, self._photos, self._report = model, photos, report
        self._reference = ReferenceDecoder(model.decoder, model.vocabulary)
        self._options, self._encoded = model.search_options, encode(model, stacked(photos))
        self._beams = self._reference.search(*self._encoded[:2], self._options)
        if not all(self._beams):
            raise ParityError("the model itself gives NaN")
        # The inputs [B, T] that teacher-force the reference's captions.
        captions = [beam[0] for beam in self._beams]
        steps = max(caption.length for caption in captions)
        self._words = np.full((len(photos), steps), model.vocabulary.start)
        for row, caption in zip(self._words, captions, strict=True):
            row[1 : caption.length] = caption.tokens[: caption.length - 1]
        self._predicted = self._reference.force(*self._encoded[:2], self._words).log_probabilities

    def check(self, route: Route) -> None:
        found, encoding = route.encode(stacked(self._photos)), self._report.tally(route.name)
        found = found._replace(features=np.asarray(found.features))
        if fault := output_fault(self._encoded, found):
            return encoding.fail("features", f"{fault}, in the batch of {self._photos[0].name}")
        near_ties = [self._compare(i, found.of(i), encoding) for i in range(len(self._photos))]

        inputs = found.features, found.mask
        expected = self._reference.force(*inputs, self._words)
        expected_beams = self._reference.search(*inputs, self._options)
        for decoder in route.decoders:
            pair, precision = (route.name, decoder.name), self._report.precision
            if precision == "int8" and not isinstance(decoder, FusedCpuDecoder):
                precision = "fp16"  # the others compute on the stored weights
            tally = self._report.tally(" + ".join(pair), precision)
            forced = decoder.force(*inputs, self._words)
            attention_errors = np.abs(forced.attention - expected.attention).max(-1)  # [B, T]
            word_errors = np.abs(forced.log_probabilities - expected.log_probabilities).max(-1)
            p, q = self._predicted, forced.log_probabilities
            divergences = (np.exp(p) * (p - q)).sum(-1).clip(0)  # [B, T]
            for i, beam in enumerate(decoder.search(*inputs, self._options)):
                name, steps = self._photos[i].name, self._beams[i][0].length
                for step in range(steps):
                    where = f"token {step} of {name}"
                    tally.record("attention", attention_errors[i, step], where)
                    tally.record("words", word_errors[i, step], where)
                search = partial(decoder.search, *_inputs(found, i))
                self._check_search(tally, i, found, expected_beams[i], beam, search)
                # One object more is a jump of any size, which only the changed captions count.
                if crosses_threshold(self._encoded.of(i), found.of(i), self._report.precision):
                    steps = 0
                self._check_caption(pair, i, beam, near_ties[i], divergences[i, :steps])

    def check_libgla(self, libgla: Libgla) -> None:
        """Its interface shows pixels, the unmasked objects and captions, but no features."""
        encoder = self._model.encoder
        pair = f"libgla {libgla.encoder}", f"libgla {libgla.decoder}"
        encoding, decoding = map(self._report.tally, (pair[0], " + ".join(pair)))
        photos: list[Path | np.ndarray] = [photo.pixels for photo in self._photos]
        for i, (name, pixels, file) in enumerate(self._photos):
            if file and (own := libgla.preprocess(file, len(pixels))) is not None:
                error = np.abs(own.astype(int) - pixels).mean()
                encoding.record("pixels", error, name)
                encoding.record("mean_pixels", error, name)
                photos[i] = pixels if error else file

        labels = dict(enumerate(encoder.label_names))
        for i, result in enumerate(libgla.run(photos)):
            said = [*result.words, *result.label_names]
            meant = [self._model.vocabulary.words[token] for token in result.beam[0].tokens]
            meant += [labels.get(number, str(number)) for number in result.labels]
            if said != meant:
                decoding.fail("identity", f"it says {said} for {meant}")
            found = result.padded(self._encoded.of(i), encoder.config.score_threshold)
            is_near_tie = self._compare(i, found, encoding)
            # Below fp32, its features move a score by more than any useful near-tie.
            if decoding.precision == "fp32" and not is_near_tie:
                search = partial(libgla.search, photos[i : i + 1])
                self._check_search(decoding, i, self._encoded, self._beams[i], result.beam, search)
            self._check_caption(pair, i, result.beam, is_near_tie)

    def _compare(self, i: int, found: Encoded, tally: Tally) -> bool:
        expected = self._encoded.of(i)
        return compare_encodings(self._model.encoder, self._photos[i], expected, found, tally)

    def _check_search(
        self, tally: Tally, i: int, encoded: Encoded, expected: Beam, beam: Beam, search: Search
    ) -> None:
        """Both searches had the features of `encoded`, so only a near-tie may part them."""
        name = self._photos[i].name
        if not beam or len(beam) != len(expected):
            detail = f"the search gives {len(beam)} captions for {name}, and not {len(expected)}"
            return tally.fail("tokens", detail)
        best, score = beam[0], partial(self._reference.score, *_inputs(encoded, i))
        has_parted = best.tokens != expected[0].tokens
        error = best.score - (score(best) if has_parted else expected[0].score)
        tally.record("score", abs(error) / best.length, name)
        if has_parted:
            reference = partial(self._reference.search, *_inputs(encoded, i))
            prefix = self._options.tokenised(self._model.vocabulary).prefix
            step, gap = first_parting(reference, search, score, self._options, len(prefix))
            tally.record("gap", gap, f"token {step} of {name}")
        elif best.attention.shape[1]:  # libgla's has no columns
            error = np.abs(best.attention - expected[0].attention).max(initial=0)
            tally.record("attention", error, f"the search of {name}")

    def _check_caption(
        self,
        pair: tuple[str, str],
        i: int,
        beam: Beam,
        is_near_tie: bool,
        divergences: Sequence[float] = (),
    ) -> None:
        """What rounding costs, from pixels to words. `divergences` has one for each word."""
        photo, tally = self._photos[i], self._report.tally(" + ".join(pair))
        expected, found = text_of(self._model, self._beams[i]), text_of(self._model, beam)
        if photo.shows_cost(tally.precision) and not is_near_tie:
            tally.record("kl", sum(divergences), photo.name, len(divergences))
            if not self._model.untrained:  # that scores all captions almost alike
                tally.record("changed", expected != found, photo.name)
        if photo.file:
            counts = self._report.counts.setdefault(pair, Counter())
            counts["photos"] += 1
            counts["same_captions"] += expected == found
            counts["near_ties"] += is_near_tie
            if expected != found:
                names = {"subject": tally.subject, "photo": photo.name}
                self._report.changed.append(names | {"expected": expected, "found": found})


def _inputs(encoded: Encoded, photo: int) -> tuple[np.ndarray, np.ndarray]:
    """The decoder's, as a batch of one."""
    return np.asarray(encoded.features)[photo, None], encoded.mask[photo, None]
