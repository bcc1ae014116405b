"""Photos that training never sees, which tell when it has gone too far."""

import logging
from typing import Any

import torch

from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError
from gla.export.fold import fold, shape_of
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.model.checkpoint import Checkpoint
from gla.model.decoder import AttentionDecoder
from gla.training.caption_tokens import PADDING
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
            batch = self._examples.draw(captions).to(device)
            count = int((batch.tokens[:, 1:] != PADDING).sum())
            total += count * float(caption_loss(decoder, batch, 0, 0))
            tokens += count
        return total / tokens

    def captions(self, model: Checkpoint) -> list[list[str]]:
        """Of the first few."""
        shown = PhotoFeatures(*(part[:SHOWN] for part in self._features))
        return [words for words, _ in captions_of(model, shown)]

    def show(self, captions: dict[str, list[list[str]]]) -> None:
        """Logs what `captions` gave for some models, each after its label."""
        for index, image in enumerate(self._photos.images[:SHOWN]):
            said = {"yours:": image.captions[0]} | {n: each[index] for n, each in captions.items()}
            lines = "".join(f"\n  {label:7} {' '.join(words)}" for label, words in said.items())
            log.info("held-out photo %r%s", image.file_name, lines)


def captions_of(
    model: Checkpoint, photos: PhotoFeatures, threads: int | None = None, **options: Any
) -> list[tuple[list[str], Hypothesis]]:
    """The best of each photo, with its words, from the fused decoder that a bundle would run."""
    shape = shape_of(model.decoder.config, photos.mask.shape[1])
    weights, threads = fold(model.decoder, "fp32"), threads or torch.get_num_threads()
    decoder = FusedCpuDecoder(shape, weights, "fp32", model.vocabulary, threads)
    search, best = SearchOptions.of(options, model.search_defaults), []
    for features, mask in zip(*(part.split(BATCH_SIZE) for part in photos), strict=True):
        for found in decoder.search(features.float().numpy(), mask.numpy(), search):
            if not found:
                raise GlaError("the model gives NaN; check the encoder's weights")
            best.append(([model.vocabulary.words[token] for token in found[0].tokens], found[0]))
    return best
