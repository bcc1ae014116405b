"""Examples for an encoder whose rows are word vectors, from photos, layouts and text alike."""

from collections.abc import Iterable

import torch
from torch import Tensor

from gla.core.vocabulary import Vocabulary
from gla.model.encoders.word_rows import WordRows
from gla.training.caption_tokens import CaptionTokens, Examples
from gla.training.siglip.simulation import Simulation, describe_photos
from gla.training.siglip.word_space import agreement, nearest

LOOKALIKES = 4  # layouts whose objects an image with no boxes may borrow


class WordExamples(Examples):
    """A subclass adds the objects."""

    def __init__(
        self,
        captions: CaptionTokens,
        vocabulary: Vocabulary,
        words: WordRows,
        embeddings: Tensor,
        word_vectors: Tensor | None,
    ) -> None:
        """`embeddings` [P, E] are the photos'. `word_vectors` [V, W] serve the other images."""
        super().__init__(captions, _favouring_agreement(captions))
        self.words, self._embeddings = words, embeddings
        self.photo_count, self.first_text = len(embeddings), sum(captions.images_a_kind[:2])
        self._simulation = self._lookalikes = None
        if word_vectors is not None:
            self._simulation = Simulation(captions, vocabulary, word_vectors, words)
            scenes = self._simulation.scenes()
            layouts, texts = scenes[self.photo_count : self.first_text], scenes[self.first_text :]
            if len(layouts) and len(texts):
                self._lookalikes = self.photo_count + nearest(texts, layouts, LOOKALIKES)

    def _sources(self) -> Iterable[Tensor]:
        return self._embeddings, *self.words.buffers()

    def describe(self, captions: Tensor) -> tuple[Tensor, Tensor]:
        """Scene vectors [B, W] and the nouns' scores [B, N], real or simulated."""
        images = self.captions.image[captions]
        is_photo = images < self.photo_count
        scene = torch.empty(len(images), len(self.words.scene_bias))
        scores = torch.empty(len(images), len(self.words.noun_bias))
        seen = self._embeddings[images[is_photo]].float()
        scene[is_photo], scores[is_photo] = describe_photos(self.words, seen)
        if self._simulation:
            scene[~is_photo], scores[~is_photo] = self._simulation.describe(captions[~is_photo])
        return scene, scores

    def lookalikes(self, texts: Tensor) -> Tensor | None:
        """A similar layout for each image. A detector calls a lion a sheep, and so does that."""
        if self._lookalikes is None:
            return None
        choices = torch.randint(self._lookalikes.shape[1], texts.shape)
        return self._lookalikes[texts - self.first_text, choices]


def _favouring_agreement(captions: CaptionTokens) -> Tensor:
    """Weights for captions: what several people say of a photo is what a model can hope to see."""
    weights = (agreement(captions) + 0.03) ** 1.5
    totals = torch.zeros(len(captions.first_caption)).index_add_(0, captions.image, weights)
    return weights * (captions.captions_an_image / totals)[captions.image]
