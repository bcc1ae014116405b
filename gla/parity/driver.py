"""Photos through the reference and through each back end, from pixels to captions.

A decoder and the reference's get equal features, so that a fault shows at the stage that has it.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError
from gla.kernels.arrays import Forced
from gla.parity.candidates import BATCH_SIZES, Backends, Candidate
from gla.parity.decoder import (
    ReferenceDecoder,
    Search,
    first_parting,
    forced_errors,
    inputs_that_give,
)
from gla.parity.encoder import compare_encodings, shows_cost
from gla.parity.libgla import Libgla
from gla.parity.limits import fault
from gla.parity.reference import LoadedModel
from gla.parity.report import Report
from gla.parity.sample import Photo, stacked
from gla.parity.tally import Tally
from gla.runtime.protocols import Encoded


@dataclass
class _Run:
    """What has been seen of one candidate."""

    candidate: Candidate
    row: dict[str, Any]
    encoding: Tally  # shared by the candidates that have the same encoder
    decoding: Tally
    captioning: Tally
    photos: int = 0  # that show what rounding costs
    changed: list[dict[str, str]] = field(default_factory=list)


def compare(
    model: LoadedModel,
    precision: str,
    candidates: Sequence[Candidate],
    photos: Iterable[Photo],
    report: Report,
    sizes: Sequence[int] = BATCH_SIZES,
) -> None:
    """Add every candidate on every photo to `report`, in batches of each of `sizes` in turn."""
    runs, of_encoder = [], dict[str, Tally]()
    for each in candidates:
        row: dict[str, Any] = {"photos": 0, "same_captions": 0, "near_ties": 0}
        if isinstance(each, Libgla):
            encoder, decoder, kind = f"libgla {each.encoder}", f"libgla {each.decoder}", precision
        else:
            encoder, decoder, kind = each.encoder.name, each.decoder.name, each.decoder_precision
            row |= each.facts
        pair, row = f"{encoder} + {decoder}", {"encoder": encoder, "decoder": decoder, **row}
        encoding = of_encoder.setdefault(encoder, Tally(encoder, precision))
        runs.append(_Run(each, row, encoding, Tally(pair, kind), Tally(pair, precision)))

    remaining = iter(photos)
    for size in itertools.cycle(sizes):
        if not (some := list(itertools.islice(remaining, size))):
            break
        batch = _Batch(model, some)
        for run in runs:
            batch.check(run)
    if near_ties := max(run.row["near_ties"] for run in runs):
        report.warnings.append(
            f"near-ties in the encoder changed what it found in {near_ties} of the photos, so only "
            "their scene rows were compared"
        )
    if not runs[0].photos:
        report.warnings.append("what int8 costs was not checked: all the pictures are flat")
    report.rows += [run.row for run in runs]
    report.changed += [caption for run in runs for caption in run.changed]
    report.add([*of_encoder.values(), *(t for r in runs for t in (r.decoding, r.captioning))])


class _Decoded(NamedTuple):
    """An encoder's output for a batch, and what the reference decoder makes of it."""

    encoded: Encoded
    beams: list[list[Hypothesis]]
    words: np.ndarray  # [B, T] the inputs that give the best hypotheses
    forced: Forced

    def inputs(self, photo: int) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.encoded.features)[photo, None], self.encoded.mask[photo, None]


class _Batch:
    def __init__(self, model: LoadedModel, photos: list[Photo]) -> None:
        self._model, self._photos, self._options = model, photos, model.search_options
        self._reference = ReferenceDecoder(model.decoder, model.vocabulary)
        with torch.inference_mode():
            self._expected = self._decode(model.encoder(torch.tensor(stacked(photos))).numpy())
        if not all(self._expected.beams):
            raise fault("tokens", "the reference itself gives NaN")
        self._encodings: dict[str, tuple[_Decoded, list[bool]]] = {}

    def check(self, run: _Run) -> None:
        stage = "features"
        try:
            if isinstance(run.candidate, Libgla):
                self._check_libgla(run.candidate, run)
            elif run.photos < (run.candidate.most_photos or math.inf):
                found, near_ties = self._encode(run.candidate, run.encoding)
                stage = "attention"
                self._check_decoder(run.candidate, run, found, near_ties)
        except GlaError as error:
            run.captioning.fail(stage, f"{error}, in the batch of {self._photos[0].name}")
        run.photos += sum(shows_cost(photo, run.captioning) for photo in self._photos)

    def _decode(self, encoded: Encoded) -> _Decoded:
        beams = self._reference.search(encoded.features, encoded.mask, self._options)
        words = inputs_that_give(beams, self._model.vocabulary.start)
        return _Decoded(encoded, beams, words, self._reference.force(*encoded[:2], words))

    def _encode(self, candidate: Backends, tally: Tally) -> tuple[_Decoded, list[bool]]:
        """With the photos whose rows a near-tie has changed."""
        if (name := candidate.encoder.name) not in self._encodings:
            found = candidate.encoder.encode(stacked(self._photos))
            found = found._replace(features=np.asarray(found.features))
            sides = self._expected.encoded.outputs(), found.outputs()
            ours, theirs = ({output: part.shape for output, part in s.items()} for s in sides)
            if ours != theirs:
                raise GlaError(f"the encoder's outputs have the shapes {theirs}, and not {ours}")
            boxes = found.boxes[found.mask[:, 1 : 1 + found.scores.shape[1]]]
            floats = np.asarray(found.features)[found.mask], boxes, found.scores, found.support
            if not all(np.isfinite(part).all() for part in floats if part is not None):
                raise GlaError("the encoder gives NaN or infinity")
            near_ties = [self._compare(i, found.of(i), tally) for i in range(len(self._photos))]
            self._encodings[name] = self._decode(found), near_ties
        return self._encodings[name]

    def _compare(self, i: int, found: Encoded, tally: Tally) -> bool:
        expected = self._expected.encoded.of(i)
        return compare_encodings(self._model.encoder, self._photos[i], expected, found, tally)

    def _check_decoder(
        self, candidate: Backends, run: _Run, found: _Decoded, near_ties: list[bool]
    ) -> None:
        decoder, expected, inputs = candidate.decoder, self._expected, found.encoded[:2]
        forced = decoder.force(*inputs, found.words)
        errors = forced_errors(found.forced, forced)
        if not np.array_equal(found.words, expected.words):
            forced = decoder.force(*inputs, expected.words)
        p, q = expected.forced.log_probabilities, forced.log_probabilities
        divergences = (np.exp(p) * (p - q)).sum(-1).clip(0)  # [B, T]

        for i, beam in enumerate(decoder.search(*inputs, self._options)):
            name, best = self._photos[i].name, found.beams[i][0]
            for step in range(best.length):
                where = f"token {step} of {name}"
                run.decoding.record("attention", errors["attention"][i, step], where)
                run.decoding.record("words", errors["log_probabilities"][i, step], where)
            self._check_search(
                run.decoding, i, found, beam, partial(decoder.search, *found.inputs(i))
            )
            if beam and beam[0].tokens == best.tokens:
                error = np.abs(beam[0].attention - best.attention).max(initial=0)
                run.decoding.record("attention", error, f"the search of {name}")
            if not near_ties[i] and shows_cost(self._photos[i], run.captioning):
                steps = expected.beams[i][0].length
                run.captioning.record("kl", divergences[i, :steps].sum(), name, steps)
            self._check_caption(run, i, beam, near_ties[i])

    def _check_search(
        self, tally: Tally, i: int, side: _Decoded, beam: list[Hypothesis], search: Search
    ) -> None:
        """On the features of `side`, only a near-tie may lead to another caption."""
        name, expected = self._photos[i].name, side.beams[i]
        if len(beam) != len(expected):
            detail = f"the search gives {len(beam)} captions for {name}, and not {len(expected)}"
            return tally.fail("tokens", detail)
        score = partial(self._reference.score, *side.inputs(i))
        has_parted = beam[0].tokens != expected[0].tokens
        error = beam[0].score - (score(beam[0]) if has_parted else expected[0].score)
        tally.record("score", abs(error) / beam[0].length, name)
        if has_parted:
            reference = partial(self._reference.search, *side.inputs(i))
            prefix = self._options.tokenised(self._model.vocabulary).prefix
            step, gap = first_parting(reference, search, score, self._options, len(prefix))
            tally.record("gap", gap, f"token {step} of {name}")

    def _check_caption(self, run: _Run, i: int, beam: list[Hypothesis], is_near_tie: bool) -> None:
        photo, words = self._photos[i], self._model.vocabulary.words
        expected, found = (
            " ".join(words[token] for best in each[:1] for token in best.tokens)
            for each in (self._expected.beams[i], beam)
        )
        # An untrained model scores all captions almost alike.
        if shows_cost(photo, run.captioning) and not (is_near_tie or self._model.untrained):
            run.captioning.record("changed", expected != found, photo.name)
        if photo.file:
            run.row["photos"] += 1
            run.row["same_captions"] += expected == found
            run.row["near_ties"] += is_near_tie
            if expected != found:
                names = {"subject": run.captioning.subject, "photo": photo.name}
                run.changed.append(names | {"expected": expected, "found": found})

    def _check_libgla(self, libgla: Libgla, run: _Run) -> None:
        """Its interface shows pixels, the unmasked objects and captions, but no features."""
        photos: list[Path | NDArray[np.uint8]] = []
        for name, pixels, file in self._photos:
            own = libgla.preprocess(file, len(pixels)) if file else None
            if own is not None:
                for quantity in ("pixels", "mean_pixels"):
                    run.encoding.record(quantity, np.abs(own.astype(int) - pixels).mean(), name)
            photos.append(file if file and np.array_equal(own, pixels) else pixels)  # type: ignore[arg-type]

        def search(i: int, options: SearchOptions) -> list[list[Hypothesis]]:
            return [libgla.run(photos[i : i + 1], options)[0].beam]

        vocabulary, labels = self._model.vocabulary.words, self._model.encoder.label_names
        threshold = self._model.encoder.config.score_threshold
        for i, result in enumerate(libgla.run(photos)):
            said = [*result.words, *result.label_names]
            meant = [vocabulary[token] for token in result.beam[0].tokens]
            meant += [labels[n] if 0 <= n < len(labels) else str(n) for n in result.labels]
            if said != meant:
                run.captioning.fail("identity", f"it says {said} for {meant}")
            found = result.padded(self._expected.encoded.of(i), threshold)
            is_near_tie = self._compare(i, found, run.encoding)
            # Below fp32, its features move a score by more than any useful near-tie.
            if run.decoding.precision == "fp32" and not is_near_tie:
                self._check_search(run.decoding, i, self._expected, result.beam, partial(search, i))
            self._check_caption(run, i, result.beam, is_near_tie)
