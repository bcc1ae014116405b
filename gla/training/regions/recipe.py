"""Training on siglip-regions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gla.core.vocabulary import Vocabulary
from gla.core.words import split_words
from gla.model.checkpoint import Checkpoint
from gla.model.encoders.regions.encoder import CONFIDENCE, SiglipRegions
from gla.model.encoders.regions.rows import Objects, Seen, names_table
from gla.model.encoders.word_rows import unit
from gla.training.caption_tokens import CaptionTokens
from gla.training.layouts import boxes_of
from gla.training.presets import Preset
from gla.training.recipe import NewModel, Recipe
from gla.training.regions import simulation
from gla.training.regions.confidence import fit_confidence
from gla.training.regions.examples import RegionExamples
from gla.training.regions.head_recipe import BATCH_SIZE, HeadRecipe, part_of
from gla.training.regions.mentions import link_words
from gla.training.regions.paper_form import PaperFormRecipe
from gla.training.siglip.recipe import WordRecipe
from gla.training.siglip.simulation import nouns_of_words


class RegionsRecipe(WordRecipe, HeadRecipe):
    takes = WordRecipe.takes | {"subjects"}
    encoder: SiglipRegions
    _is_new = False  # else the model is being fine-tuned

    @classmethod
    def suited_to(cls, config: Any, new_preset: Preset | None) -> type[Recipe]:
        return cls if config.noun_rows and not new_preset else PaperFormRecipe

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.encoder.label_names[: self.encoder.regions_fp32.head.class_count]

    @property
    def embeddings(self) -> Tensor:
        return self._photos.embeddings[:, 0].float()

    def new_model(self, new: NewModel) -> Checkpoint:
        self._is_new = True
        return super().new_model(new)

    def first_nouns(self) -> list[str]:
        classes = {" ".join(split_words(name)) for name in self.class_names}
        return [*self.class_names, *(n for n in super().first_nouns() if n not in classes)]

    def own_tables(
        self, tables: dict[str, Tensor], added_nouns: Sequence[str], vocabulary: Vocabulary
    ) -> dict[str, Tensor]:
        names = [*(() if self._is_new else self.encoder.label_names), *added_nouns]
        word_nouns = nouns_of_words(vocabulary, tables["noun_tokens"])
        classes = len(self.class_names)
        if self._is_new:
            captions = self.tokens(vocabulary)
            photos, _, texts = captions.images_a_kind
            present = simulation.classes_of(self._layouts[0], classes)
            present = functional.pad(present, (0, 0, photos, texts))
            spelt = [list(map(vocabulary.words.index, name.split())) for name in self.class_names]
            links = link_words(captions, present, word_nouns, spelt)
        else:
            added = len(vocabulary) - len(tables["word_classes"])
            links = functional.pad(tables["word_classes"], (0, 0, 0, added), value=classes)
        own = {"noun_names": names_table(names), "word_nouns": word_nouns, "word_classes": links}
        return tables | own

    def word_examples(self, captions: CaptionTokens, vocabulary: Vocabulary) -> RegionExamples:
        words, count = self.encoder.words, self.encoder.config.objects
        width, classes = words.label_vectors.shape[::-1]
        shapes = (count, width), (count, classes), (count, 4), (classes,)
        photos = Objects(*(torch.empty(captions.images_a_kind[0], *s).half() for s in shapes))
        for batch in torch.arange(len(photos.boxes)).split(BATCH_SIZE) if len(photos.boxes) else ():
            seen = part_of(self._photos, batch)
            found, _ = words.named_objects(seen, words.noun_scores(unit(seen.embeddings[:, 1:])))
            for whole, part in zip(photos, found, strict=True):
                whole[batch] = part.half()
        # The captions that a model is fine-tuned on are learnt as their owner wrote them.
        parts = self.example_parts(captions, vocabulary)
        return RegionExamples(photos, self._layouts, self._is_new, *parts)

    def finished(self, model: Checkpoint) -> Checkpoint:
        if not (subjects := self.corpus.subjects):
            return model
        encoding = self.encoding(list(subjects))
        weights = fit_confidence(model, encoding, list(subjects.values()))
        return replace(model, encoder_tables={**model.encoder_tables, CONFIDENCE: weights})

    @cached_property
    def _photos(self) -> Seen:
        return self.see(self.corpus.photos.files)

    @cached_property
    def _layouts(self) -> tuple[Tensor, Tensor]:
        files, names = self.corpus.data.layouts, self.class_names
        return simulation.packed(boxes_of(self.corpus.layouts, files[1], names) if files else [])
