"""How a decoder is trained on each kind of encoder, whose row in the registry names its recipe."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch

from gla.core.vocabulary import Vocabulary
from gla.core.words import build_vocabulary
from gla.datasets import CaptionedImage
from gla.errors import GlaError
from gla.model.checkpoint import Checkpoint
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.registry import encoder_kind, load_encoder
from gla.training.caption_tokens import CaptionTokens, EndToEndExamples, Examples
from gla.training.data import Corpus, Data
from gla.training.examples import FeatureExamples
from gla.training.feature_cache import PhotoFeatures, cached_features
from gla.training.layouts import Layouts, boxes_of
from gla.training.loop import Schedule
from gla.training.new_decoder import own_decoder, paper_decoder, with_words
from gla.training.presets import Preset

_OPTIONS = {
    "layouts": "--layout-boxes",
    "photo_boxes": "--boxes",
    "texts": "--text",
    "nouns": "--nouns",
    "subjects": "--subjects",
}


@dataclass(frozen=True)
class NewModel:
    encoder: EncoderConfig
    most_words: int
    hidden_width: int

    def vocabulary(self, images: Sequence[CaptionedImage]) -> Vocabulary:
        return build_vocabulary((c for image in images for c in image.captions), self.most_words)


class Recipe:
    """Here the decoder learns from the photos' rows as they are; a subclass may fit more.

    A run calls `check`, then `new_model` or `widened`, then `examples`, and last `finished`.
    """

    takes: ClassVar[frozenset[str]] = frozenset()  # the fields of `Data` beyond captioned photos

    def __init__(self, corpus: Corpus, encoder: Encoder, schedule: Schedule, device: str) -> None:
        self.corpus, self.encoder, self.schedule, self.device = corpus, encoder, schedule, device

    @staticmethod
    def of(config: EncoderConfig, new_preset: Preset | None = None) -> "type[Recipe]":
        recipe: type[Recipe] = pkgutil.resolve_name(encoder_kind(config.name).recipe)
        return recipe.suited_to(config, new_preset)

    @classmethod
    def suited_to(cls, config: Any, new_preset: Preset | None) -> "type[Recipe]":
        return cls

    @classmethod
    def check(cls, data: Data, config: EncoderConfig, preset: Preset | None, is_new: bool) -> None:
        """Refuses what cannot work, before anything is read or downloaded."""
        if preset and (data.layouts or data.texts):
            raise GlaError(
                "the paper trains on photos alone; leave out --layout-captions and --text, or "
                "--preset"
            )
        if not config.objects and (data.layouts or (preset and preset.attends_to != "global")):
            user = preset.name if preset else "--layout-boxes"
            raise GlaError(f"{user} needs objects, and this model's encoder has no detector")
        for field, option in _OPTIONS.items():
            if getattr(data, field) and field not in cls.takes:
                raise GlaError(f"a model on the {config.name} encoder cannot learn from {option}")

    @classmethod
    def new_encoder(cls, config: EncoderConfig, preset: Preset | None) -> Encoder:
        """A decoder that reads no objects gets an encoder with no detector."""
        is_global = preset and preset.attends_to == "global"
        return load_encoder(replace(config, objects=0) if is_global else config)

    @cached_property
    def photos(self) -> PhotoFeatures:
        return self.features(self.corpus.photos.files)

    def new_model(self, new: NewModel) -> Checkpoint:
        vocabulary, photos = new.vocabulary(self.corpus.images), self.photos
        torch.manual_seed(self.schedule.seed)
        if preset := self.schedule.preset:
            decoder = paper_decoder(preset, len(vocabulary), new.hidden_width, photos)
        else:
            decoder = own_decoder(len(vocabulary), new.hidden_width, self.encoder)
        tables = self.encoder.tables()
        return Checkpoint(self.encoder.config, decoder, vocabulary, encoder_tables=tables)

    def widened(self, model: Checkpoint, new_words: Sequence[str]) -> Checkpoint:
        torch.manual_seed(self.schedule.seed)
        return with_words(model, new_words, None)

    def examples(self, model: Checkpoint) -> Examples:
        corpus, encoder, layouts = self.corpus, self.encoder, None
        if files := corpus.data.layouts:
            layouts = Layouts(boxes_of(corpus.layouts, files[1], encoder.label_names), encoder)
        # Blanking leaves a row only its class and box.
        blanks = encoder.layout_width and not self.schedule.preset
        blanked = encoder.feature_width - encoder.layout_width if blanks else 0
        return FeatureExamples(corpus.images, self.photos, layouts, model.vocabulary, blanked)

    def features(self, photos: Sequence[Path]) -> PhotoFeatures:
        return cached_features(self.encoder, photos, self.device)

    def end_to_end(self, captions: CaptionTokens) -> EndToEndExamples | None:
        """If the captions' loss can reach this encoder's detector."""
        return None

    def rehearsal(self, model: Checkpoint) -> PhotoFeatures | None:
        """Rows of things unlike the training photos, whose captions fine-tuning is to keep."""
        return None

    def finished(self, model: Checkpoint) -> Checkpoint:
        """With whatever must be fitted to the trained decoder."""
        return model


class LayoutRecipe(Recipe):
    """For rows that end in an object's class and box, which layouts can fill too."""

    takes = frozenset({"layouts"})
