"""The check of an imported model against captions from the user's own code.

The parity gate cannot see a wrong import, because the reference and the bundle share it.
"""

import copy
import itertools
import logging
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import torch

from gla.core.search import MAX_LENGTH, Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import PhotoError
from gla.importing.expected_captions import Expected
from gla.importing.special_tokens import PADDING
from gla.model.beam_search import beam_search
from gla.model.decoder import AttentionDecoder, Rows
from gla.model.encoders.base import Encoder
from gla.parity.limits import LIMITS, fault
from gla.parity.raw_photos import ignorable, read_ignoring
from gla.photos.pixels import UnreadablePhoto, load_pixels

log = logging.getLogger("gla")
USUAL_BEAMS = (3, 1, 2, 4, 5)
BATCH = 8
SCORE_LIMIT = LIMITS["fp32"].log_probabilities  # for each token
Alternatives = Iterator[tuple[str, AttentionDecoder]]


@dataclass(frozen=True)
class Expectation:
    captions: Sequence[Expected]
    searches: Sequence[SearchOptions]  # one of them must give every caption

    def check(
        self, encoder: Encoder, decoder: AttentionDecoder, vocabulary: Vocabulary
    ) -> dict[str, Any]:
        """The result, for the manifest. Raises ParityError, with the likeliest cause."""
        log.info("comparing with %d expected captions", len(self.captions))
        trial = _Trial(self.captions, encoder, vocabulary)
        search = trial.passing(decoder, self.searches)
        if search is None:
            raise fault("expected-captions", self._failure(trial, decoder))
        unseen = [name for name, altered in _exchanges(decoder) if trial.passing(altered, [search])]
        scores = sum(caption.score is not None for caption in self.captions)
        if unseen:
            log.warning(
                "the expected captions are also met with %s exchanged, so they would not show that "
                "mistake; add photos%s",
                ", or ".join(unseen),
                "" if scores else ", or the captions' scores",
            )
        return {
            "captions": len(self.captions),
            "scores": scores,
            "beam_size": search.beam_size,
            "unseen_exchanges": unseen,
        }

    def _failure(self, trial: "_Trial", decoder: AttentionDecoder) -> str:
        outcomes = {search: list(trial.differences(decoder, search)) for search in self.searches}
        search = min(outcomes, key=lambda search: len(outcomes[search]))
        return (
            f"{len(outcomes[search])} of {len(self.captions)} differ at beam {search.beam_size}, "
            f"such as {outcomes[search][0]}; {self._cause(trial, decoder)}"
        )

    def _cause(self, trial: "_Trial", decoder: AttentionDecoder) -> str:
        if banned := trial.banned_word():
            return f"gla never writes {banned!r} unless it is given to --allow"
        longest = min(max(len(words) for words in trial.words), MAX_LENGTH - 1)
        for length in {max(longest, 1), longest + 1} - {self.searches[0].max_length}:
            if trial.passing(decoder, [replace(s, max_length=length) for s in self.searches]):
                return f"all are met with --expect-max-length {length}"
        if ignored := self._ignored_metadata(trial, decoder):
            return ignored
        exchanges = (
            (f"with {pair} exchanged, so check the tensors' names", altered)
            for pair, altered in _exchanges(decoder)
        )
        for change, altered in itertools.chain(exchanges, _variants(decoder)):
            if trial.passing(altered, self.searches):
                return f"all are met {change}"
        return (
            "check the name map, the vocabulary's order, and the encoder's weights and "
            "preprocessing; or rule out your resizing and search, with "
            f"{trial.size} x {trial.size} PNG files and greedy captions"
        )

    def _ignored_metadata(self, trial: "_Trial", decoder: AttentionDecoder) -> str | None:
        """The least that the user's code must have ignored to give these captions."""
        of_photo = {caption.photo: ignorable(caption.photo) for caption in self.captions}
        present = sorted(set().union(*of_photo.values()))
        for count in range(1, len(present) + 1):
            for ignored in itertools.combinations(present, count):
                if trial.ignoring(ignored).passing(decoder, self.searches):
                    photo = next(p for p, has in of_photo.items() if has.intersection(ignored))
                    return (
                        f"all are met by ignoring {' and '.join(ignored)}, as in {photo.name}, so "
                        "the import is right but your code reads photos differently (gla turns "
                        "them upright and converts them to sRGB over white); make the expected "
                        "captions from RGB PNG files without metadata"
                    )
        return None


class _Trial:
    """The expected photos, encoded once, on which decoders are tried."""

    @torch.inference_mode()
    def __init__(
        self,
        captions: Sequence[Expected],
        encoder: Encoder,
        vocabulary: Vocabulary,
        ignored: Collection[str] = (),
    ) -> None:
        self._captions, self._encoder, self._vocabulary = captions, encoder, vocabulary
        self._ignored = set(ignored)
        self.size = encoder.config.image_size
        self.words = [self._without_marks(caption.text) for caption in captions]
        encodings = [
            encoder(torch.tensor(np.stack([self._pixels(c) for c in captions[at : at + BATCH]])))
            for at in range(0, len(captions), BATCH)
        ]
        self._features = torch.cat([encoding.features for encoding in encodings])
        self._mask = torch.cat([encoding.mask for encoding in encodings])

    def ignoring(self, ignored: Collection[str]) -> "_Trial":
        return _Trial(self._captions, self._encoder, self._vocabulary, ignored)

    def passing(
        self, decoder: AttentionDecoder, searches: Sequence[SearchOptions]
    ) -> SearchOptions | None:
        return next((s for s in searches if not any(self.differences(decoder, s))), None)

    def differences(self, decoder: AttentionDecoder, search: SearchOptions) -> Iterator[str]:
        # One photo comes alone, since it is enough to dismiss most wrong decoders.
        edges = [0, *range(1, len(self._captions), BATCH), len(self._captions)]
        for first, last in itertools.pairwise(edges):
            inputs = self._features[first:last], self._mask[first:last]
            beams = beam_search(decoder, self._vocabulary, *inputs, search)
            for index, beam in enumerate(beams, first):
                if difference := self._difference(index, beam):
                    yield f"{self._captions[index].photo.name}: {difference}"

    def banned_word(self) -> str | None:
        banned = {self._vocabulary.words[token] for token in self._vocabulary.banned}
        return next((word for words in self.words for word in words if word in banned), None)

    def _difference(self, index: int, beam: list[Hypothesis]) -> str | None:
        if not beam:
            return "the model gives NaN"
        best, score = beam[0], self._captions[index].score
        expected = " ".join(self.words[index])
        found = " ".join(self._vocabulary.words[token] for token in best.tokens)
        if _spelling(found) != _spelling(expected):
            return f"expected {expected!r}, but the model gives {found!r}"
        if score is not None and not abs(score - best.score) <= SCORE_LIMIT * best.length:
            return (
                f"the words are equal, but their log-probabilities and the end token's sum to "
                f"{best.score:.4f}, not {score:.4f}"
            )
        return None

    def _without_marks(self, text: str) -> list[str]:
        """Users' code often prints the start token, the end token and padding."""
        vocabulary, words = self._vocabulary, text.split()
        if words[:1] == [vocabulary.words[vocabulary.start]]:
            del words[0]
        end = vocabulary.words[vocabulary.end]
        return list(itertools.takewhile(lambda w: w != end and not PADDING.fullmatch(w), words))

    def _pixels(self, caption: Expected) -> np.ndarray:
        try:
            if self._ignored and self._ignored & ignorable(caption.photo):
                return load_pixels(read_ignoring(caption.photo, self._ignored), self.size).square
            return load_pixels(caption.photo, self.size).square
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
