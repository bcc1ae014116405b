"""What SigLIP might have made of a photo of which only the captions are known.

The noise is set so that these rows agree with a caption about as well as real photos' rows do.
"""

import torch
from torch import Tensor
from torch.nn import functional

from gla.core.vocabulary import Vocabulary
from gla.model.encoders.word_rows import WordRows, unit
from gla.training.caption_tokens import CaptionTokens
from gla.training.siglip.tables import noun_prior
from gla.training.siglip.word_space import caption_vectors, image_sums, rarity

RECALL_SHARPNESS = 15.0
PHOTO_NOISE = 0.5
SCENE_NOISE = 0.8
# Text alone is of things that the photos lack. For real photos of those, the scene vector is worse
# than for others and the nouns are better. So another scene is mixed in, and nouns get less noise.
TEXT_CONFUSION, TEXT_NOUN_NOISE = 1.3, 0.7
CONTEXT_WEIGHT = 1.5  # of similar captions in the choice of nouns, beside the image's own nouns
NOUN_NOISE = 1.4
NOUN_SCALE = 0.17  # from similarity between texts to SigLIP's between a photo and a text


class Simulation:
    def __init__(
        self, captions: CaptionTokens, vocabulary: Vocabulary, vectors: Tensor, words: WordRows
    ) -> None:
        """`vectors` [V, W] are the vocabulary's."""
        self._captions, self._words = captions, words
        self._vectors = caption_vectors(captions, vectors) - words.caption_centre
        self._sums = image_sums(captions, self._vectors)
        self._noun_keys, self._memory_keys = unit(words.noun_keys), unit(words.memory_keys)
        self._prior, self._rarity = noun_prior(words.noun_tokens), rarity(words.noun_tokens)
        # Other words, and padding, which indexes from the end, go to a column that is dropped.
        nouns = nouns_of_words(vocabulary, words.noun_tokens)
        self._noun_of_token = functional.pad(nouns, (0, 1), value=len(words.noun_tokens))

    def describe(self, captions: Tensor) -> tuple[Tensor, Tensor]:
        """As `WordRows.describe`, for the images of `captions` [B]."""
        images = self._captions.image[captions]
        # With its own caption in the scene, the decoder would only learn to read that back.
        has_others = self._captions.captions_an_image[images, None] > 1
        others = unit(self._sums[images] - has_others * self._vectors[captions])
        values = self._words.memory_values
        recalled = (RECALL_SHARPNESS * others @ values.T).softmax(-1)  # [B, M]
        scene = unit(unit(recalled @ values) + _uniform(images) * others)
        scene = unit(scene + SCENE_NOISE * _uniform(images) * noise_like(values, len(images)))

        is_text = images[:, None] >= sum(self._captions.images_a_kind[:2])
        unrelated = values[torch.randint(len(values), images.shape)]
        scene = unit(scene + is_text * TEXT_CONFUSION * _uniform(images) * unrelated)

        counts = self._noun_counts(images)
        weights = counts.square() * self._rarity * (0.5 * torch.randn_like(counts)).exp()
        query = unit(weights.to_sparse() @ self._noun_keys)
        error = torch.where(is_text, TEXT_NOUN_NOISE, 1)
        query = unit(query + error * CONTEXT_WEIGHT * unit(recalled @ self._memory_keys))
        noise = noise_like(self._memory_keys, len(images))
        noise += noise_like(self._noun_keys, len(images))
        query = unit(query + error * NOUN_NOISE * _uniform(images) * unit(noise))
        return scene, NOUN_SCALE * query @ self._noun_keys.T + self._prior

    def scenes(self) -> Tensor:
        """Each image's, free of noise [I, W]."""
        return unit(self._sums)

    def _noun_counts(self, images: Tensor) -> Tensor:
        siblings, exists = self._captions.siblings(images)
        nouns = self._noun_of_token[self._captions.tokens[siblings]]  # [B, siblings, T]
        counts = torch.zeros(len(images), len(self._noun_keys) + 1)
        ones = exists[..., None].expand_as(nouns).float()
        return counts.scatter_add_(1, nouns.flatten(1), ones.flatten(1))[:, :-1]


def nouns_of_words(vocabulary: Vocabulary, noun_tokens: Tensor) -> Tensor:
    """[V]: the noun of which each word is the singular or the plural; N if there is none.

    A noun of several words goes by its last, unless that word is a noun too.
    """
    nouns = {vocabulary.words[token]: n for n, token in enumerate(noun_tokens.tolist())}
    forms = {noun + ending: n for noun, n in nouns.items() for ending in ("s", "es")} | nouns
    return torch.tensor([forms.get(word, len(noun_tokens)) for word in vocabulary.words])


def describe_photos(words: WordRows, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """As `WordRows.describe`, with noise, or the decoder would learn each photo by heart."""
    seen = unit(embeddings)
    noise = noise_like(words.memory_keys, len(seen)) * torch.rand(len(seen), 1)
    spread = (seen - words.photo_centre).norm(dim=1, keepdim=True)
    return words.describe(seen + PHOTO_NOISE * spread * noise)


def noise_like(samples: Tensor, count: int) -> Tensor:
    """Unit vectors spread as `samples` are, so that they mislead in the way that real errors do."""
    chosen = samples[torch.randint(len(samples), (count, 4))]
    return unit((chosen * torch.randn(count, 4, 1)).sum(1))


def _uniform(images: Tensor) -> Tensor:
    return torch.rand(len(images), 1)
