"""Batches for a detr-siglip decoder, from photos, layouts and text alike."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gla.model.encoders.detr_siglip import DetrSiglip
from gla.model.encoders.word_rows import unit
from gla.training.caption_tokens import CaptionTokens, Examples
from gla.training.layouts import Layouts
from gla.training.siglip.memory import nearest
from gla.training.siglip.simulation import Simulation, noise_like
from gla.training.siglip.word_space import agreement

# Keeps the decoder from telling the few photos apart by the last digits of their rows.
PHOTO_NOISE = 0.5
LOOKALIKES = 4  # layouts whose boxes an image with none may borrow
NO_OBJECTS_RATE = {"boxed": 0.05, "text": 0.3}


class SeenPhotos(NamedTuple):
    embeddings: Tensor  # [P, E] from SigLIP
    # DETR's, or None where the photos' known boxes stand in for it.
    probabilities: Tensor | None  # [P, n, K]
    boxes: Tensor | None  # [P, n, 4]


class WordExamples(Examples):
    """`layouts` holds the boxes of the photos and then of the layouts, or is None.

    `simulation` is None if there are only photos.
    """

    def __init__(
        self,
        captions: CaptionTokens,
        encoder: DetrSiglip,
        photos: SeenPhotos,
        layouts: Layouts | None,
        simulation: Simulation | None,
    ) -> None:
        super().__init__(captions, _favouring_agreement(captions))
        self._words, self._config = encoder.words_fp32, encoder.config
        self._photos, self._layouts, self._simulation = photos, layouts, simulation
        first, self._boxed = captions.images_a_kind[0], sum(captions.images_a_kind[:2])
        self._lenders = None
        if simulation and first < self._boxed < len(captions.first_caption):
            # A detector calls a lion a sheep or a bear, and so does the nearest layout.
            scenes = simulation.scenes()
            lenders = nearest(scenes[self._boxed :], scenes[first : self._boxed], LOOKALIKES)
            self._lenders = first + lenders

    def _sources(self) -> Iterable[Tensor]:
        boxes = (self._layouts.labels, self._layouts.corners) if self._layouts else ()
        seen = [part for part in self._photos if part is not None]
        return (*seen, *boxes, *self._words.buffers())

    def _rows(self, captions: Tensor) -> tuple[Tensor, Tensor]:
        words, images = self._words, self.captions.image[captions]
        is_photo = images < len(self._photos.embeddings)
        scene = torch.empty(len(images), len(words.scene_bias))
        noun_scores = torch.empty(len(images), len(words.noun_bias))
        seen = unit(self._photos.embeddings[images[is_photo]])
        noise = noise_like(words.memory_keys, len(seen)) * torch.rand(len(seen), 1)
        spread = (seen - words.photo_centre).norm(dim=1, keepdim=True)
        scene[is_photo], noun_scores[is_photo] = words.describe(seen + PHOTO_NOISE * spread * noise)
        if self._simulation:
            scene[~is_photo], noun_scores[~is_photo] = self._simulation.describe(
                captions[~is_photo]
            )
        probabilities, boxes, found = self._objects(images, is_photo)
        mask = functional.pad(found, (1, words.noun_rows), value=True)
        return words.rows(scene, noun_scores, probabilities, boxes), mask

    def _objects(self, images: Tensor, is_photo: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape = len(images), self._config.objects
        is_text = images >= self._boxed
        if self._layouts:
            owners = images.clamp(max=self._boxed - 1)
            if self._lenders is not None:
                choice = torch.randint(self._lenders.shape[1], (int(is_text.sum()),))
                owners[is_text] = self._lenders[images[is_text] - self._boxed, choice]
            probabilities, boxes, found = self._layouts.detect(owners)
            if self._lenders is None:
                found[is_text] = False
        else:
            probabilities = torch.zeros(*shape, len(self._words.label_vectors))
            boxes, found = torch.zeros(*shape, 4), torch.zeros(shape, dtype=torch.bool)
        if self._photos.probabilities is not None and self._photos.boxes is not None:
            probabilities[is_photo] = self._photos.probabilities[images[is_photo]].float()
            boxes[is_photo] = self._photos.boxes[images[is_photo]].float()
            found[is_photo] = probabilities[is_photo].amax(-1) >= self._config.score_threshold
        rate = torch.where(is_text, NO_OBJECTS_RATE["text"], NO_OBJECTS_RATE["boxed"])
        return probabilities, boxes, found & (torch.rand(len(images)) >= rate)[:, None]


def _favouring_agreement(captions: CaptionTokens) -> Tensor:
    """Weights for captions: what several people say of a photo is what a model can hope to see."""
    weights = (agreement(captions) + 0.03) ** 1.5
    totals = torch.zeros(len(captions.first_caption)).index_add_(0, captions.image, weights)
    return weights * (captions.captions_an_image / totals)[captions.image]
