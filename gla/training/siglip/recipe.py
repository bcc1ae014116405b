"""From a corpus to a detr-siglip model and its examples, whether it is new or goes on."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gla.core.files import key_of
from gla.core.vocabulary import Vocabulary
from gla.core.words import build_vocabulary
from gla.datasets import CaptionedImage
from gla.errors import GlaError
from gla.model.checkpoint import Checkpoint
from gla.model.encoders.detr_siglip import DetrSiglip
from gla.model.encoders.pretrained import pinned_config
from gla.model.encoders.word_rows import unit
from gla.training.caption_tokens import CaptionTokens
from gla.training.data import Corpus
from gla.training.feature_cache import cached_for_photos, feature_folder
from gla.training.layouts import Layouts, boxes_of
from gla.training.new_decoder import copying_decoder
from gla.training.new_words import with_words
from gla.training.siglip.examples import SeenPhotos, WordExamples
from gla.training.siglip.memory import choose_memory
from gla.training.siglip.noun_swaps import swapped_images
from gla.training.siglip.simulation import Simulation
from gla.training.siglip.tables import noun_tables, scene_tables
from gla.training.siglip.text_models import embed_words, siglip_text_embedder
from gla.training.siglip.word_space import caption_vectors, fit_word_map, image_sums, word_vectors

log = logging.getLogger("gla")
PROMPT = "a photo of a {}"
SEARCH_DEFAULTS = {"no_repeat_ngram_size": 3}


class Recipe:
    """Call `new_model` or `widened`, and then `examples`."""

    def __init__(self, corpus: Corpus, encoder: DetrSiglip, device: str) -> None:
        self._corpus, self._encoder, self._device = corpus, encoder, device
        self._kinds = [corpus.photos.images, corpus.layouts, corpus.texts]
        self._boxes = self._read_boxes()
        self._seen = self._see_photos()
        self._embedded: dict[str, Tensor] = {}
        self._first_new_noun = 0

    def new_model(self, most_words: int, hidden: int, seed: int) -> Checkpoint:
        corpus, nouns = self._corpus, self._corpus.nouns
        common = build_vocabulary((c for i in corpus.images for c in i.captions), most_words)
        vocabulary = replace(common, words=tuple(dict.fromkeys([*common.words, *nouns])))
        embedded = self._embed(vocabulary.words)
        word_centre, word_map = fit_word_map(embedded, 2 * hidden // 3)
        words = word_vectors(embedded, word_centre, word_map)
        labels = word_vectors(self._embed(self._encoder.label_names), word_centre, word_map)

        captions = CaptionTokens(self._kinds, vocabulary)
        vectors = caption_vectors(captions, words)
        vectors -= (caption_centre := vectors.mean(0))
        scenes = unit(image_sums(captions, vectors))
        remembered = choose_memory(captions, vectors, scenes)
        texts = [caption for image in corpus.images for caption in image.captions]

        embed_text = siglip_text_embedder(self._encoder.config.scene, self._device)
        noun_keys, tokens = embed_text(list(map(PROMPT.format, nouns))), _tokens(nouns, vocabulary)
        tables = scene_tables(
            (
                embed_text([" ".join(texts[i]) for i in remembered]),
                scenes[captions.image[remembered]],
            ),
            (unit(self._seen.embeddings), scenes[: len(self._seen.embeddings)]),
            (noun_keys, words[tokens] / 2),  # a noun is about half of what a scene holds
        )
        noun_centre = noun_keys.mean(0)
        tables |= noun_tables(
            noun_keys - noun_centre, tokens, words[tokens], tables["photo_centre"]
        )
        tables |= {"label_vectors": labels, "caption_centre": caption_centre}
        tables |= {"word_centre": word_centre, "word_map": word_map, "noun_centre": noun_centre}
        self._encoder.take_tables(tables)

        torch.manual_seed(seed)
        counts = torch.bincount(captions.tokens[:, 1:].flatten() + 1, minlength=len(words) + 1)[1:]
        decoder = copying_decoder(words, counts, self._encoder.feature_width, hidden)
        config = pinned_config(self._encoder)
        return Checkpoint(config, decoder, vocabulary, False, SEARCH_DEFAULTS, tables)

    def widened(self, model: Checkpoint, new_words: Sequence[str]) -> Checkpoint:
        """With `new_words`, and with the corpus's nouns among those that a photo can match."""
        known, rows = model.vocabulary.words, self._encoder.words_fp32
        added = list(dict.fromkeys([*known, *new_words, *self._corpus.nouns]))[len(known) :]
        if added:
            length = model.decoder.embed.weight.detach().norm(dim=1).median()
            model = with_words(model, added, length * self._vectors(added))

        self._first_new_noun = len(rows.noun_tokens)
        old_nouns = {known[token] for token in rows.noun_tokens.tolist()}
        if nouns := [noun for noun in self._corpus.nouns if noun not in old_nouns]:
            embed_text = siglip_text_embedder(self._encoder.config.scene, self._device)
            keys = embed_text(list(map(PROMPT.format, nouns))) - rows.noun_centre
            tokens, tables = _tokens(nouns, model.vocabulary), self._encoder.tables()
            more = noun_tables(keys, tokens, self._vectors(nouns), rows.photo_centre)
            tables |= {name: torch.cat([tables[name], table]) for name, table in more.items()}
            self._encoder.take_tables(tables)
        return replace(model, encoder_tables=self._encoder.tables())

    def examples(self, vocabulary: Vocabulary) -> WordExamples:
        corpus, rows = self._corpus, self._encoder.words_fp32
        swapped = swapped_images(corpus.images, vocabulary, rows, self._first_new_noun)
        texts: list[CaptionedImage] = corpus.texts + swapped
        captions = CaptionTokens([*self._kinds[:2], texts], vocabulary)
        simulation = None
        if corpus.layouts or texts:
            simulation = Simulation(captions, vocabulary, self._vectors(vocabulary.words), rows)
        return WordExamples(captions, self._encoder, self._seen, self._boxes, simulation)

    def _embed(self, words: Sequence[str]) -> Tensor:
        if missing := [word for word in dict.fromkeys(words) if word not in self._embedded]:
            found = embed_words(self._encoder.config.word_model, missing)
            self._embedded |= zip(missing, found, strict=True)
        return torch.stack([self._embedded[word] for word in words])

    def _vectors(self, words: Sequence[str]) -> Tensor:
        rows, embedded = self._encoder.words_fp32, self._embed(words)
        if embedded.shape[1] != len(rows.word_centre):
            raise GlaError(f"{self._encoder.config.word_model} is not this model's word model")
        return word_vectors(embedded, rows.word_centre, rows.word_map)

    def _read_boxes(self) -> Layouts | None:
        corpus, data, names = self._corpus, self._corpus.data, self._encoder.label_names
        photos = corpus.photos.images
        boxes = (
            boxes_of(photos, data.photo_boxes, names) if data.photo_boxes else [[]] * len(photos)
        )
        boxes += boxes_of(corpus.layouts, data.layouts[1], names) if data.layouts else []
        return Layouts(boxes, self._encoder) if any(boxes) else None

    def _see_photos(self) -> SeenPhotos:
        encoder, files = self._encoder, self._corpus.photos.files
        if not files:
            return SeenPhotos(torch.empty(0, encoder.scene.config.hidden_size), None, None)
        detects = not self._corpus.data.photo_boxes

        def compute(pixels: Tensor) -> dict[str, Tensor]:
            found = {"embeddings": encoder.embed(pixels)}
            if detects:
                found["probabilities"], found["boxes"], *_ = encoder.detect(pixels)
            return found

        folder = feature_folder(encoder) / key_of("seen", detects)
        seen = cached_for_photos(folder, encoder, compute, files, self._device)
        return SeenPhotos(seen["embeddings"].float(), seen.get("probabilities"), seen.get("boxes"))


def _tokens(words: Sequence[str], vocabulary: Vocabulary) -> Tensor:
    token_of = {word: token for token, word in enumerate(vocabulary.words)}
    return torch.tensor([token_of[word] for word in words])
