"""The parity gate: real photos through the reference and through the bundle's files."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from gla.bundle.reader import Bundle
from gla.core.search import Hypothesis, SearchOptions
from gla.errors import PhotoError
from gla.export.graphs import TRACED_BATCH
from gla.export.ranges import ModelRanges
from gla.model.encoders.base import Encoder
from gla.parity.decoder import ReferenceDecoder, check_same_or_near_tie, compare_forced
from gla.parity.limits import LIMITS, Tally, fault
from gla.parity.near_ties import compare_photo
from gla.photos.pixels import UnreadablePhoto, load_pixels
from gla.runtime.protocols import DecoderBackend, Encoded, EncoderBackend

log = logging.getLogger("gla")
BATCH_SIZES = (3, 1, 7)  # none is the traced size
OPTIONS = SearchOptions()
# Sequences and steps of the sweep over all words. They are short because a long run of nonsense
# makes an LSTM chaotic, and would measure that and not the export.
SWEEP_SHAPE = (128, 4)


class Gate:
    """Raises ParityError, naming the first stage that diverges."""

    def __init__(
        self,
        reference_encoder: Encoder,
        reference: ReferenceDecoder,
        bundle: Bundle,
        encoder: EncoderBackend,
        decoders: Sequence[DecoderBackend],
    ) -> None:
        """The first of `decoders` is the one that the runtime would choose."""
        self._reference_encoder, self._reference = reference_encoder, reference
        self._encoder, self._decoders = encoder, decoders
        self._precision = bundle.manifest.precision
        self._tally = Tally(LIMITS[self._precision])
        self._counts = dict.fromkeys(("photos", "same_captions", "object_near_ties"), 0)

    def run(self, photos: Sequence[Path], ranges: ModelRanges | None = None) -> dict[str, Any]:
        """The result, for the manifest. With `ranges`, fp16 overflow is looked for too."""
        log.info("checking parity on %d photos (%s)", len(photos), self._encoder.name)
        with tqdm(total=len(photos), unit="photo", leave=False, disable=None) as bar:
            for pixels, names in photo_batches(photos, self._reference_encoder.config.image_size):
                if ranges:
                    ranges.check_encoder(pixels)
                encoded, words = self._check_photos(pixels, names)
                if ranges:
                    ranges.check_decoder(np.asarray(encoded.features), encoded.mask, words)
                bar.update(len(pixels))
        self._tally.check_strays()
        self._check_every_word(encoded)
        return self._report() | ({"largest_activation": ranges.largest()} if ranges else {})

    def _check_photos(self, pixels: np.ndarray, names: Sequence[str]) -> tuple[Encoded, np.ndarray]:
        """The bundle's encoding, and the words [B, T] that the decoders were forced with."""
        with torch.inference_mode():
            expected = Encoded(*(t.numpy() for t in self._reference_encoder(torch.tensor(pixels))))
        found = self._encoder.encode(pixels)
        features, mask = np.asarray(found.features), found.mask
        found = found._replace(features=features)
        sets_differ = [
            compare_photo(
                self._reference_encoder, pixels[i], expected.of(i), found.of(i), self._tally, name
            )
            for i, name in enumerate(names)
        ]

        on_equal_features = self._reference.search(features, mask, OPTIONS)
        words = self._inputs_that_give(on_equal_features)
        self._compare_forced(features, mask, words, names)
        beams = [decoder.search(features, mask, OPTIONS) for decoder in self._decoders]
        for decoder, beam in zip(self._decoders, beams, strict=True):
            for i in _differing(on_equal_features, beam):
                self._explain(decoder, found, found, i, names[i])

        # Below fp32 the features alone move a caption's score by more than any useful limit.
        differing = _differing(
            self._reference.search(expected.features, expected.mask, OPTIONS), beams[0]
        )
        for i in differing:
            if self._precision == "fp32" and not sets_differ[i]:
                self._explain(self._decoders[0], expected, found, i, names[i])
        self._counts["photos"] += len(names)
        self._counts["same_captions"] += len(names) - len(differing)
        self._counts["object_near_ties"] += sum(sets_differ)
        return found, words

    def _check_every_word(self, encoded: Encoded) -> None:
        """A few captions read few rows of the embedding, so feed the decoders all of them."""
        total, chunk = len(self._reference.vocabulary), np.prod(SWEEP_SHAPE)
        photos = np.arange(SWEEP_SHAPE[0]) % len(encoded.mask)
        features, mask = np.asarray(encoded.features)[photos], encoded.mask[photos]
        for first in range(0, total, chunk):
            words = np.arange(first, first + chunk).reshape(SWEEP_SHAPE) % total
            self._compare_forced(
                features, mask, words, [f"the words from {w}" for w in words[:, 0]]
            )

    def _report(self) -> dict[str, Any]:
        return {
            "encoder": self._encoder.name,
            "decoders": [decoder.name for decoder in self._decoders],
            **self._counts,
            "objects": self._tally.objects,
            "stray_objects": self._tally.strays,
            "largest_differences": self._tally.largest,
            "limits": asdict(self._tally.limits),
        }

    def _inputs_that_give(self, beams: list[list[Hypothesis]]) -> np.ndarray:
        if not all(beams):
            raise fault("tokens", "the reference itself gives NaN")
        vocabulary = self._reference.vocabulary
        words = np.full((len(beams), max(beam[0].length for beam in beams)), vocabulary.start)
        for row, (best, *_) in zip(words, beams, strict=True):
            row[1 : best.length] = best.tokens[: best.length - 1]
        return words

    def _compare_forced(
        self, features: np.ndarray, mask: np.ndarray, words: np.ndarray, names: Sequence[str]
    ) -> None:
        expected = self._reference.force(features, mask, words)
        for decoder in self._decoders:
            places = [f"{name} on the {decoder.name} decoder" for name in names]
            compare_forced(expected, decoder.force(features, mask, words), self._tally, places)

    def _explain(
        self, decoder: DecoderBackend, expected: Encoded, found: Encoded, index: int, name: str
    ) -> None:
        inputs = [
            (np.asarray(e.features)[index, None], e.mask[index, None]) for e in (expected, found)
        ]
        where = f"{name} on the {decoder.name} decoder"
        check_same_or_near_tie(
            self._reference, decoder, inputs[0], inputs[1], OPTIONS, self._tally, where
        )


def _differing(expected: list[list[Hypothesis]], found: list[list[Hypothesis]]) -> list[int]:
    best = ([[h.tokens for h in beam[:1]] for beam in beams] for beams in (expected, found))
    return [index for index, (a, b) in enumerate(zip(*best, strict=True)) if a != b]


def photo_batches(photos: Sequence[Path], size: int) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Pixels and names, in batches of each size in turn. Unreadable photos are left out."""

    def readable() -> Iterator[tuple[np.ndarray, str]]:
        for photo in photos:
            try:
                yield load_pixels(photo, size).square, photo.name
            except UnreadablePhoto as cause:
                log.warning("left out of the parity check: %s: %s", photo, cause)

    loaded = readable()
    for number, count in enumerate(itertools.cycle(BATCH_SIZES)):
        batch = list(itertools.islice(loaded, count))
        if not batch and number == 0:
            raise PhotoError("none of the photos for the parity check can be read; check --photos")
        if not batch:
            return
        if len(batch) == TRACED_BATCH:
            pixels, name = batch.pop()
            yield pixels[None], [name]
        yield np.stack([pixels for pixels, _ in batch]), [name for _, name in batch]
