"""Photos that training never sees, which tell when it has gone too far."""

import logging

import torch

from gla.core.search import SearchOptions
from gla.model.beam_search import beam_search
from gla.model.checkpoint import Checkpoint
from gla.model.decoder import AttentionDecoder
from gla.training.caption_tokens import PADDING, Batch
from gla.training.data import Photos
from gla.training.examples import FeatureExamples
from gla.training.feature_cache import PhotoFeatures
from gla.training.loss import caption_loss

log = logging.getLogger("gla")
SHOWN, BATCH_SIZE = 4, 256


class HeldOut:
    def __init__(self, photos: Photos, features: PhotoFeatures, model: Checkpoint) -> None:
        self._photos, self._features = photos, features
        self._examples = FeatureExamples(photos.images, features, None, model.vocabulary, 0)

    @torch.no_grad()
    def loss(self, decoder: AttentionDecoder, device: str) -> float:
        """Mean cross-entropy a token."""
        total, tokens = 0.0, 0
        for captions in torch.arange(len(self._examples.captions.tokens)).split(BATCH_SIZE):
            batch = Batch(*(part.to(device) for part in self._examples.batch(captions)))
            count = int((batch.tokens[:, 1:] != PADDING).sum())
            total, tokens = (
                total + count * float(caption_loss(decoder, batch, 0, 0)),
                tokens + count,
            )
        return total / tokens

    def captions(self, model: Checkpoint) -> list[str]:
        """Of the first few."""
        features, mask = (part[:SHOWN] for part in self._features)
        options = SearchOptions.of({}, model.search_defaults)
        beams = beam_search(model.decoder, model.vocabulary, features.float(), mask, options)
        return [" ".join(model.vocabulary.words[t] for t in beam[0].tokens) for beam in beams]

    def show(self, before: list[str] | None, after: list[str]) -> None:
        for index, new in enumerate(after):
            image = self._photos.images[index]
            lines = [
                f"held-out photo {image.file_name!r}",
                f"yours:  {' '.join(image.captions[0])}",
            ]
            lines += [f"before: {before[index]}"] if before else []
            log.info("\n  ".join([*lines, f"after:  {new}"]))
