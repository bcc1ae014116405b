"""Back ends against the reference, stage by stage. Unlike the export gate, it goes on past faults.

Each stage is given equal inputs on both sides, so that a fault shows at the stage that has it.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gla.benchmarks.parity_report import STAGES
from gla.benchmarks.report import Row
from gla.benchmarks.routes import Route
from gla.benchmarks.source import Source
from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError, ParityError
from gla.kernels.arrays import Forced
from gla.parity.decoder import ReferenceDecoder, compare_forced, first_parting
from gla.parity.limits import LIMITS, Limits, Tally, fault
from gla.parity.near_ties import compare_photo
from gla.photos.pixels import Pixels, load_pixels
from gla.runtime.batches import load_batches
from gla.runtime.protocols import Encoded, EncoderBackend

BATCH = 5  # not the traced size, and most folders leave a last batch of another
PIXEL_LIMIT = 1  # grey levels
OPTIONS = SearchOptions()


class Divergence(NamedTuple):
    verdict: str  # "fault", "near-tie", or "rounding" if it comes of a precision under fp32
    stage: str
    detail: str
    token: int | None = None  # counted from 0


class _Trace(Tally):
    """Also keeps one photo's differences, in order, up to the one that it raised on."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.latest: defaultdict[str, list[float]] = defaultdict(list)

    def record(self, stage: str, difference: float, where: str) -> None:
        self.latest[stage].append(float(difference))
        super().record(stage, difference, where)

    def explain(self, error: ParityError) -> Divergence:
        stage = next(stage for stage in STAGES if str(error).startswith(str(fault(stage, ""))))
        differences = self.latest[stage]
        if finite := list(filter(math.isfinite, differences)):
            self.largest[stage] = max(self.largest.get(stage, 0.0), *finite)
        token = len(differences) - 1 if stage in Forced._fields else None
        return Divergence("fault", stage, str(error).removeprefix(str(fault(stage, ""))), token)


class _Side(NamedTuple):
    """One encoder's output for a batch, and what the reference decoder makes of it."""

    encoded: Encoded
    beams: list[list[Hypothesis]]

    def inputs(self, photo: int) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.encoded.features)[photo, None], self.encoded.mask[photo, None]


class Parity:
    def __init__(
        self, source: Source, routes: Sequence[Route], precision: str, threads: int
    ) -> None:
        self._source, self._routes, self._precision = source, routes, precision
        self._reference = ReferenceDecoder(source.checkpoint.decoder, source.vocabulary)
        self._image_size, self._threads = source.encoder.config.image_size, threads
        self._traces = [_Trace(LIMITS[precision]) for _ in routes]
        self._counts: list[Counter[str]] = [Counter() for _ in routes]
        self._largest_pixel = 0
        self.findings: list[Row] = []
        self.unreadable: list[Row] = []

    def check(self, photos: Sequence[Path]) -> None:
        """One batch, of at most BATCH."""
        size = self._image_size
        ((batch, _),) = load_batches(photos, size, BATCH, self._threads)
        names = []
        for name, photo in zip(batch.names, batch.photos, strict=True):
            if isinstance(photo, Pixels):
                names.append(name)
            else:
                self.unreadable.append({"photo": name, "reason": photo})
        if batch.pixels is None:
            return
        pixels = np.stack([load_pixels(name, size).square for name in names])
        pixel_errors = np.abs(pixels.astype(int) - batch.pixels).max(axis=(1, 2, 3))
        self._largest_pixel = max(self._largest_pixel, int(pixel_errors.max()))
        expected = self._side(Encoded(*self._source.encode(batch.pixels)))

        sides: dict[EncoderBackend, _Side] = {}
        for number, route in enumerate(self._routes):
            try:
                if route.encoder not in sides:
                    sides[route.encoder] = self._side(route.encoder.encode(batch.pixels))
                found = sides[route.encoder]
                outcomes = self._check_route(number, batch.pixels, expected, found, names)
            except GlaError as error:
                stage = "attention" if route.encoder in sides else "objects"
                outcomes = [([], Divergence("fault", stage, str(error)))] * len(names)
            for i, (beam, divergence) in enumerate(outcomes):
                if pixel_errors[i] > PIXEL_LIMIT:
                    detail = f"off by {pixel_errors[i]} grey levels, and the limit is {PIXEL_LIMIT}"
                    divergence = Divergence("fault", "pixels", detail)
                self._note(number, names[i], expected.beams[i], beam, divergence)

    def finish(self) -> list[Row]:
        """After the last batch: a row for each route."""
        rows = []
        for route, trace, counts in zip(self._routes, self._traces, self._counts, strict=True):
            try:
                trace.check_strays()
            except ParityError as error:
                overall = {"photo": "all photos", **route.fields(), "word": None}
                self.findings.append(overall | trace.explain(error)._asdict())
            own = [f for f in self.findings if route.fields().items() <= f.items()]
            verdicts = Counter(finding["verdict"] for finding in own)
            rows.append(
                route.fields()
                | {"precision": self._precision}
                | {name: counts[name] for name in ("photos", "same_captions", "object_near_ties")}
                | {"near_ties": verdicts["near-tie"], "rounding": verdicts["rounding"]}
                | {"faults": verdicts["fault"]}
                | {"objects": trace.objects, "stray_objects": trace.strays}
                | {"largest_differences": {"pixels": self._largest_pixel, **trace.largest}}
            )
        return rows

    def _side(self, encoded: Encoded) -> _Side:
        encoded = encoded._replace(features=np.asarray(encoded.features))
        return _Side(encoded, self._reference.search(encoded.features, encoded.mask, OPTIONS))

    def _check_route(
        self, number: int, pixels: np.ndarray, expected: _Side, found: _Side, names: Sequence[str]
    ) -> list[tuple[list[Hypothesis], Divergence | None]]:
        decoder, trace = self._routes[number].decoder, self._traces[number]
        photos = found.encoded.features, found.encoded.mask
        words = np.full((len(names), OPTIONS.max_length), self._source.vocabulary.start)
        for row, beam in zip(words, found.beams, strict=True):
            tokens = _tokens(beam)[: OPTIONS.max_length - 1]
            row[1 : 1 + len(tokens)] = tokens
        forced = self._reference.force(*photos, words), decoder.force(*photos, words)
        beams = decoder.search(*photos, OPTIONS)

        def parting(reference_side: _Side, i: int) -> Divergence:
            step, gap = first_parting(
                partial(self._reference.search, *reference_side.inputs(i)),
                partial(decoder.search, *found.inputs(i)),
                partial(self._reference.score, *reference_side.inputs(i)),
                OPTIONS,
            )
            limit = trace.limits.near_tie
            detail = f"the beams part at choices {gap:.3g} apart; a near-tie is within {limit:g}"
            return Divergence("near-tie" if gap <= limit else "fault", "tokens", detail, step)

        def divergence(i: int) -> Divergence | None:
            name = Path(names[i]).name
            trace.latest.clear()
            try:
                encodings = expected.encoded.of(i), found.encoded.of(i)
                sets_differ = compare_photo(
                    self._source.encoder, pixels[i], *encodings, trace, name
                )
                if not found.beams[i]:
                    return Divergence(
                        "fault", "features", "the reference decoder gives NaN on them"
                    )
                steps = found.beams[i][0].length
                own = (Forced(*(part[i, None, :steps] for part in side)) for side in forced)
                compare_forced(next(own), next(own), trace, [name])
            except ParityError as error:
                return trace.explain(error)
            self._counts[number]["object_near_ties"] += sets_differ

            in_decoder = parting(found, i) if _tokens(beams[i]) != _tokens(found.beams[i]) else None
            if in_decoder and in_decoder.verdict == "fault":
                return in_decoder
            if _tokens(beams[i]) == _tokens(expected.beams[i]):
                return None
            if in_decoder and _tokens(found.beams[i]) == _tokens(expected.beams[i]):
                return in_decoder
            if self._precision != "fp32":
                # Features within these limits move a score by more than any useful near-tie.
                stage = "objects" if sets_differ else "features"
                return Divergence("rounding", stage, "within the limits, but the caption changes")
            if sets_differ:
                return Divergence("near-tie", "objects", "an object is level with the cut")
            return parting(expected, i)

        return [(beam, divergence(i)) for i, beam in enumerate(beams)]

    def _note(
        self,
        number: int,
        photo: str,
        expected: list[Hypothesis],
        found: list[Hypothesis],
        divergence: Divergence | None,
    ) -> None:
        words = self._source.vocabulary.words
        ours, theirs = ([words[token] for token in _tokens(beam)] for beam in (found, expected))
        self._counts[number].update(photos=1, same_captions=int(bool(found) and ours == theirs))
        if not divergence:
            return
        token = divergence.token
        if token is None and found:
            pairs = enumerate(itertools.zip_longest(ours, theirs))
            token = next((index for index, (a, b) in pairs if a != b), None)
        word = None if token is None else theirs[token] if token < len(theirs) else "(end)"
        self.findings.append(
            {"photo": photo, **self._routes[number].fields(), **divergence._asdict()}
            | {"token": token, "word": word}
            | {"expected": " ".join(theirs), "found": " ".join(ours)}
        )


def _tokens(beam: list[Hypothesis]) -> tuple[int, ...]:
    return beam[0].tokens if beam else ()
