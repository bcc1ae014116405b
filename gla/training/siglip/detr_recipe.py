"""Training on detr-siglip."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gla.core.files import key_of
from gla.core.vocabulary import Vocabulary
from gla.model.encoders.detr_siglip import DetrSiglip
from gla.training.caption_tokens import Batch, CaptionTokens
from gla.training.feature_cache import Calling, feature_folder
from gla.training.frozen import Frozen
from gla.training.layouts import Layouts, boxes_of
from gla.training.siglip.examples import WordExamples
from gla.training.siglip.recipe import WordRecipe

NO_OBJECTS_RATE = {"boxed": 0.05, "text": 0.3}


class DetrSiglipRecipe(WordRecipe):
    takes = WordRecipe.takes | {"photo_boxes"}
    encoder: DetrSiglip

    @classmethod
    def new_encoder(cls, config: Any, *_: object) -> DetrSiglip:
        return DetrSiglip(config)

    @property
    def embeddings(self) -> Tensor:
        return self._seen["embeddings"]

    def word_examples(self, captions: CaptionTokens, vocabulary: Vocabulary) -> WordExamples:
        photos, layouts, _ = captions.images_a_kind
        data, names = self.corpus.data, self.class_names
        boxes: list[Any] = [[]] * photos
        if photos and data.photo_boxes:
            boxes = boxes_of(self.corpus.photos.images, data.photo_boxes, names)
        if layouts and data.layouts:
            boxes += boxes_of(self.corpus.layouts, data.layouts[1], names)
        known = Layouts(boxes, self.encoder) if any(boxes) else None
        parts = self.example_parts(captions, vocabulary)
        return _Examples(self._seen if photos else {}, known, self.encoder, *parts)

    @cached_property
    def _seen(self) -> dict[str, Tensor]:
        """With DETR's objects, unless the photos' known boxes stand in for them."""
        encoder, detects = self.encoder, not self.corpus.data.photo_boxes
        names = ("embeddings", "probabilities", "boxes")[: 3 if detects else 1]

        def see(pixels: Tensor) -> tuple[Tensor, ...]:
            objects = encoder.detect(pixels)[:2] if detects else ()
            return encoder.embed(pixels), *objects

        network, folder = Calling(encoder, see), feature_folder(encoder) / key_of("seen", detects)
        frozen = Frozen(network=network, outputs=names, folder=folder, device=self.device)
        cache = frozen.of_photos(self.corpus.photos.files, encoder.config.image_size)
        return {name: cache.stacked(name).float() for name in names}


class _Examples(WordExamples):
    """`layouts` holds the boxes of the photos and then of the layouts."""

    def __init__(
        self, seen: dict[str, Tensor], layouts: Layouts | None, encoder: DetrSiglip, *parts: Any
    ) -> None:
        super().__init__(*parts)
        self._seen, self._layouts, self._config = seen, layouts, encoder.config

    def _sources(self) -> Iterable[Tensor]:
        boxes = (self._layouts.labels, self._layouts.corners) if self._layouts else ()
        return *super()._sources(), *self._seen.values(), *boxes

    def draw(self, captions: Tensor) -> Batch:
        probabilities, boxes, found = self._objects(self.captions.image[captions])
        rows = self.words.rows_of_classes(*self.describe(captions), probabilities, boxes)
        mask = functional.pad(found, (1, self.words.noun_rows), value=True)
        return Batch(rows, mask, self.captions.tokens[captions])

    def _objects(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape = len(images), self._config.objects
        is_photo, is_text = images < self.photo_count, images >= self.first_text
        if self._layouts:
            owners = images.clamp(max=self.first_text - 1)
            if (lookalikes := self.lookalikes(images[is_text])) is not None:
                owners[is_text] = lookalikes
            probabilities, boxes, found = self._layouts.detect(owners)
            if lookalikes is None:
                found[is_text] = False
        else:
            probabilities = torch.zeros(*shape, len(self.words.label_vectors))
            boxes, found = torch.zeros(*shape, 4), torch.zeros(shape, dtype=torch.bool)
        if "boxes" in self._seen:
            probabilities[is_photo] = self._seen["probabilities"][images[is_photo]]
            boxes[is_photo] = self._seen["boxes"][images[is_photo]]
            found[is_photo] = probabilities[is_photo].amax(-1) >= self._config.score_threshold
        rate = torch.where(is_text, NO_OBJECTS_RATE["text"], NO_OBJECTS_RATE["boxed"])
        return probabilities, boxes, found & (torch.rand(len(images)) >= rate)[:, None]
