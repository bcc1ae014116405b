"""Training on an encoder whose rows are word vectors, which lets text without photos teach it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gla.core.vocabulary import Vocabulary
from gla.core.words import split_words
from gla.datasets import CaptionedImage
from gla.errors import GlaError
from gla.model.checkpoint import Checkpoint
from gla.model.encoders.configs import EncoderConfig
from gla.model.encoders.detr_siglip import DetrSiglip
from gla.model.encoders.regions.encoder import SiglipRegions
from gla.model.encoders.word_rows import unit
from gla.training.caption_tokens import CaptionTokens, Examples
from gla.training.data import Data
from gla.training.feature_cache import PhotoFeatures
from gla.training.new_decoder import copying_decoder, with_words
from gla.training.presets import Preset
from gla.training.recipe import NewModel, Recipe
from gla.training.siglip.examples import WordExamples
from gla.training.siglip.noun_swaps import swapped_images
from gla.training.siglip.tables import choose_memory, noun_tables, scene_tables
from gla.training.siglip.text_models import embed_words, siglip_text_embedder
from gla.training.siglip.word_space import caption_vectors, fit_word_map, image_sums, word_vectors

PROMPT = "a photo of a {}"
SEARCH_DEFAULTS = {"no_repeat_ngram_size": 3}
REHEARSED = 4000
# A rehearsed scene that is this similar to a training photo's would contradict its caption.
MOST_REHEARSED_SIMILARITY = 0.45


class WordRecipe(Recipe, ABC):
    """A subclass supplies the detector's part."""

    takes = frozenset({"layouts", "texts", "nouns"})
    encoder: DetrSiglip | SiglipRegions
    _first_new_noun = 0

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.encoder.label_names

    @property
    @abstractmethod
    def embeddings(self) -> Tensor:
        """SigLIP's [P, E] of the training photos, if there are any."""

    @abstractmethod
    def word_examples(self, captions: CaptionTokens, vocabulary: Vocabulary) -> WordExamples: ...

    def first_nouns(self) -> list[str]:
        """Those of a new model."""
        return list(dict.fromkeys(" ".join(split_words(noun)) for noun in self.corpus.nouns))

    def own_tables(
        self, tables: dict[str, Tensor], added_nouns: Sequence[str], vocabulary: Vocabulary
    ) -> dict[str, Tensor]:
        """All that the encoder needs, given the tables of `WordRows`."""
        return tables

    @classmethod
    def check(cls, data: Data, config: EncoderConfig, preset: Preset | None, is_new: bool) -> None:
        super().check(data, config, preset, is_new)
        if is_new and preset:
            raise GlaError(f"the paper's presets are not for a new {config.name} model")
        if is_new and not (data.photos and data.nouns):
            raise GlaError(f"a new {config.name} model needs --nouns, --captions and --photos")

    def new_model(self, new: NewModel) -> Checkpoint:
        nouns, common = self.first_nouns(), new.vocabulary(self.corpus.images)
        every = dict.fromkeys([*common.words, *" ".join(nouns).split()])
        vocabulary = replace(common, words=tuple(every))
        word_map = fit_word_map(self._embedded(vocabulary.words), 2 * new.hidden_width // 3)
        words, labels, noun_vectors = (
            word_vectors(self._embedded(texts), *word_map)
            for texts in (vocabulary.words, self.class_names, nouns)
        )

        captions = self.tokens(vocabulary)
        vectors = caption_vectors(captions, words)
        vectors -= (caption_centre := vectors.mean(0))
        scenes = unit(image_sums(captions, vectors))
        remembered = choose_memory(captions, vectors, scenes)
        texts = [caption for image in self.corpus.images for caption in image.captions]

        embed_text = siglip_text_embedder(self.encoder.config.scene, self.device)
        noun_keys = embed_text(list(map(PROMPT.format, nouns)))
        memory_keys = embed_text([" ".join(texts[number]) for number in remembered])
        tables = scene_tables(
            (memory_keys, scenes[captions.image[remembered]]),
            (unit(self.embeddings), scenes[: len(self.embeddings)]),
            (noun_keys, noun_vectors / 2),  # a noun is about half of what a scene holds
        )
        noun_centre, tokens = noun_keys.mean(0), _tokens(nouns, vocabulary)
        tables |= noun_tables(noun_keys - noun_centre, tokens, noun_vectors, tables["photo_centre"])
        tables |= {"label_vectors": labels, "caption_centre": caption_centre}
        tables |= {"word_centre": word_map[0], "word_map": word_map[1], "noun_centre": noun_centre}
        self.encoder.take_tables(self.own_tables(tables, nouns, vocabulary))

        torch.manual_seed(self.schedule.seed)
        counts = torch.bincount(captions.tokens[:, 1:].flatten() + 1, minlength=len(words) + 1)[1:]
        decoder = copying_decoder(words, counts, self.encoder.feature_width, new.hidden_width)
        config, tables = self.encoder.config, self.encoder.tables()
        return Checkpoint(config, decoder, vocabulary, False, SEARCH_DEFAULTS, tables)

    def widened(self, model: Checkpoint, new_words: Sequence[str]) -> Checkpoint:
        """With `new_words`, and with the corpus's nouns among those that a photo can match."""
        known, rows, tables = model.vocabulary.words, self.encoder.words, self.encoder.tables()
        if added := list(dict.fromkeys([*known, *new_words, *self.corpus.nouns]))[len(known) :]:
            length = model.decoder.embed.weight.detach().norm(dim=1).median()
            model = with_words(model, added, length * self._vectors(added))

        self._first_new_noun = len(rows.noun_tokens)
        old_nouns = {known[token] for token in rows.noun_tokens.tolist()}
        if nouns := [noun for noun in self.corpus.nouns if noun not in old_nouns]:
            embed_text = siglip_text_embedder(self.encoder.config.scene, self.device)
            keys = embed_text(list(map(PROMPT.format, nouns))) - rows.noun_centre
            tokens = _tokens(nouns, model.vocabulary)
            more = noun_tables(keys, tokens, self._vectors(nouns), rows.photo_centre)
            tables |= {name: torch.cat([tables[name], table]) for name, table in more.items()}
        self.encoder.take_tables(self.own_tables(tables, nouns, model.vocabulary))
        return replace(model, encoder_tables=self.encoder.tables())

    def examples(self, model: Checkpoint) -> Examples:
        vocabulary, rows = model.vocabulary, self.encoder.words
        swapped = swapped_images(self.corpus.images, vocabulary, rows, self._first_new_noun)
        return self.word_examples(self.tokens(vocabulary, swapped), vocabulary)

    def rehearsal(self, model: Checkpoint) -> PhotoFeatures | None:
        """Simulated photos of one or two of the nouns that the model knew, the common ones most."""
        torch.manual_seed(self.schedule.seed)
        rows, vocabulary = self.encoder.words, model.vocabulary
        tokens = rows.noun_tokens[: self._first_new_noun]
        pairs = tokens[tokens.float().rsqrt().multinomial(2 * REHEARSED, True)].view(-1, 2).tolist()
        images = [
            CaptionedImage(number, None, [[vocabulary.words[t] for t in pair[: 1 + number % 2]]])
            for number, pair in enumerate(pairs)
        ]
        examples = self.word_examples(CaptionTokens([[], [], images], vocabulary), vocabulary)
        features, mask, _ = examples.draw(torch.arange(REHEARSED))
        unlike = torch.ones(REHEARSED, dtype=torch.bool)
        if self.corpus.photos.files:
            scenes, _ = rows.describe(self.embeddings)
            similarity = unit(features[:, 0, : scenes.shape[1]]) @ scenes.T
            unlike = similarity.amax(1) < MOST_REHEARSED_SIMILARITY
        return PhotoFeatures(features[unlike].half(), mask[unlike]) if unlike.any() else None

    def tokens(self, vocabulary: Vocabulary, more: Sequence[CaptionedImage] = ()) -> CaptionTokens:
        kinds = self.corpus.photos.images, self.corpus.layouts, [*self.corpus.texts, *more]
        return CaptionTokens(kinds, vocabulary)

    def example_parts(self, captions: CaptionTokens, vocabulary: Vocabulary) -> tuple[Any, ...]:
        """The arguments of `WordExamples`."""
        rows, (photos, *simulated) = self.encoder.words, captions.images_a_kind
        embeddings = self.embeddings if photos else torch.empty(0, len(rows.photo_centre))
        vectors = self._vectors(vocabulary.words) if any(simulated) else None
        return captions, vocabulary, rows, embeddings, vectors

    @cached_property
    def _known_texts(self) -> dict[str, Tensor]:
        return {}

    def _embedded(self, texts: Sequence[str]) -> Tensor:
        if missing := [text for text in dict.fromkeys(texts) if text not in self._known_texts]:
            found = embed_words(self.encoder.config.word_model, missing)
            self._known_texts.update(zip(missing, found, strict=True))
        return torch.stack([self._known_texts[text] for text in texts])

    def _vectors(self, words: Sequence[str]) -> Tensor:
        rows, embedded = self.encoder.words, self._embedded(words)
        if embedded.shape[1] != len(rows.word_centre):
            raise GlaError(f"{self.encoder.config.word_model} is not this model's word model")
        return word_vectors(embedded, rows.word_centre, rows.word_map)


def _tokens(nouns: Sequence[str], vocabulary: Vocabulary) -> Tensor:
    """Of each noun's last word."""
    token_of = {word: token for token, word in enumerate(vocabulary.words)}
    return torch.tensor([token_of[noun.split()[-1]] for noun in nouns])
