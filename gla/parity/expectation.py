"""The check of an imported model against captions from the user's own code.

The parity gate cannot see a wrong import, because the reference and the bundle share it.
"""

import copy
import itertools
import logging
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch

from gla.core.search import MAX_LENGTH, SearchOptions
from gla.errors import ParityError, PhotoError
from gla.importing.expected_captions import Expected
from gla.importing.vocabularies import PADDING
from gla.model.beam_search import beam_search
from gla.model.checkpoint import LoadedModel
from gla.model.decoder import AttentionDecoder, Rows
from gla.parity.limits import LIMITS
from gla.parity.reference import encode, text_of
from gla.photos.pixels import UnreadablePhoto, load_pixels

log = logging.getLogger("gla")
USUAL_BEAMS = (3, 1, 2, 4, 5)
BATCH = 8
SCORE_LIMIT = LIMITS["fp32"].log_probabilities  # for each token
Alternatives = Iterator[tuple[str, AttentionDecoder]]


class Expectation:
    """The expected photos, encoded once, on which decoders and searches are tried."""

    def __init__(self, model: LoadedModel, captions: Sequence[Expected]) -> None:
        log.info("comparing with %d expected captions", len(captions))
        self._model, self._captions = model, captions
        # One photo comes alone, since it is enough to dismiss most wrong decoders.
        edges = [0, *range(1, len(captions), BATCH), len(captions)]
        batches = (captions[first:last] for first, last in itertools.pairwise(edges))
        self._batches = [(b, encode(model, np.stack(list(map(self._pixels, b))))) for b in batches]

    def check(self, searches: Sequence[SearchOptions]) -> dict[str, Any]:
        """One of `searches` must give every caption. Returns the result, for the manifest."""
        decoder, count = self._model.decoder, len(self._captions)
        if not (search := self._passing(decoder, searches)):
            outcomes = {s.beam_size: list(self._differences(decoder, s)) for s in searches}
            beam, wrong = min(outcomes.items(), key=lambda outcome: len(outcome[1]))
            raise ParityError(
                f"parity failed at the expected-captions stage: {len(wrong)} of {count} differ at "
                f"beam {beam}, such as {wrong[0]}; {self._likeliest_cause(searches)}"
            )
        unseen = [pair for pair, other in _exchanges(decoder) if self._passing(other, [search])]
        scores = sum(caption.score is not None for caption in self._captions)
        if unseen:
            log.warning(
                "the expected captions are also met with %s exchanged, so they would not show that "
                "mistake; add photos%s",
                ", or ".join(unseen),
                "" if scores else ", or the captions' scores",
            )
        result = {"captions": count, "scores": scores, "beam_size": search.beam_size}
        return result | {"unseen_exchanges": unseen}

    def _likeliest_cause(self, searches: Sequence[SearchOptions]) -> str:
        decoder, vocabulary = self._model.decoder, self._model.vocabulary
        captions = list(map(self._words, self._captions))
        if banned := {vocabulary.words[t] for t in vocabulary.banned} & set().union(*captions):
            return f"gla never writes {min(banned)!r} unless it is given to --allow"
        longest = min(max(map(len, captions)), MAX_LENGTH - 1)
        for length in {max(longest, 1), longest + 1} - {searches[0].max_length}:
            if self._passing(decoder, [replace(s, max_length=length) for s in searches]):
                return f"all are met with --expect-max-length {length}"
        for pair, other in _exchanges(decoder):
            if self._passing(other, searches):
                return f"all are met with {pair} exchanged, so check the tensors' names"
        for flag, other in _variants(decoder):
            if self._passing(other, searches):
                return f"all are met {flag}"
        size = self._model.encoder.config.image_size
        return (
            "check the name map, the vocabulary's order, and the encoder's weights and "
            "preprocessing; gla also turns photos upright and converts them to sRGB, so rule out "
            f"your reading, resizing and search with {size} x {size} RGB PNG files that have no "
            "metadata, and greedy captions"
        )

    def _passing(
        self, decoder: AttentionDecoder, searches: Sequence[SearchOptions]
    ) -> SearchOptions | None:
        return next((s for s in searches if not any(self._differences(decoder, s))), None)

    def _differences(self, decoder: AttentionDecoder, search: SearchOptions) -> Iterator[str]:
        for captions, encoded in self._batches:
            features, mask = map(torch.tensor, encoded[:2])
            beams = beam_search(decoder, self._model.vocabulary, features, mask, search)
            for caption, beam in zip(captions, beams, strict=True):
                name, score = caption.photo.name, caption.score
                expected, found = " ".join(self._words(caption)), text_of(self._model, beam)
                if not beam:
                    yield f"{name}: the model gives NaN"
                elif _spelling(found) != _spelling(expected):
                    yield f"{name}: expected {expected!r}, but the model gives {found!r}"
                elif (
                    score is not None and abs(score - beam[0].score) > SCORE_LIMIT * beam[0].length
                ):
                    yield (
                        f"{name}: the words are equal, but their log-probabilities and the end "
                        f"token's sum to {beam[0].score:.4f}, not {score:.4f}"
                    )

    def _words(self, caption: Expected) -> list[str]:
        """Without the start token, the end token and padding, which users' code often prints."""
        vocabulary, words = self._model.vocabulary, caption.text.split()
        if words[:1] == [vocabulary.words[vocabulary.start]]:
            del words[0]
        end = vocabulary.words[vocabulary.end]
        return list(itertools.takewhile(lambda w: w != end and not PADDING.fullmatch(w), words))

    def _pixels(self, caption: Expected) -> np.ndarray:
        try:
            return load_pixels(caption.photo, self._model.encoder.config.image_size).square
        except UnreadablePhoto as cause:
            raise PhotoError(f"{caption.photo}, which has an expected caption: {cause}") from cause


def _spelling(text: str) -> str:
    """Without the case, spacing and punctuation that code changes when it prints a caption."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return "".join(c for c in text if unicodedata.category(c)[0] not in "PZ")


def _exchanges(decoder: AttentionDecoder) -> Alternatives:
    """The decoder with each pair of tensors of one shape exchanged, where that changes it."""
    altered = copy.deepcopy(decoder)
    for (first, a), (second, b) in itertools.combinations(altered.named_parameters(), 2):
        only_their_sum_counts = first.replace("bias_ih", "bias_hh") == second
        if a.shape == b.shape and not only_their_sum_counts and not a.equal(b):
            a.data, b.data = b.data, a.data
            yield f"{first} and {second}", altered
            a.data, b.data = b.data, a.data


def _variants(decoder: AttentionDecoder) -> Alternatives:
    """The other models that have the same shapes."""
    altered, config = copy.deepcopy(decoder), decoder.config
    for rows in get_args(Rows):
        if rows != config.attends_to:
            altered.config = replace(config, attends_to=rows)
            yield f"with --attends-to {rows}", altered
    altered.config = replace(config, image_in_candidate=not config.image_in_candidate)
    yield f"with --{'no-' * config.image_in_candidate}image-in-candidate", altered
    altered.config = config
    for change, shift in (("with", config.hidden_width), ("without", -config.hidden_width)):
        altered.lstm2.weight_ih.data = decoder.lstm2.weight_ih.data.roll(shift, dims=1)
        yield f"{change} --context-first", altered
