"""Training on encoders that have nothing of their own to fit: vgg16-frcnn and detr-dinov2."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch

from gla.model.checkpoint import Checkpoint
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.pretrained import pinned_config
from gla.training.caption_tokens import Examples
from gla.training.examples import FeatureExamples
from gla.training.feature_cache import PhotoFeatures
from gla.training.layouts import Layouts, appearance_width, boxes_of
from gla.training.new_decoder import own_decoder, paper_decoder
from gla.training.new_words import with_words
from gla.training.presets import Preset
from gla.training.recipe import NewModel, Recipe


class FeatureRecipe(Recipe):
    """The decoder learns from the photos' rows as they are."""

    @classmethod
    def new_encoder(cls, config: EncoderConfig, preset: Preset | None) -> Encoder:
        """A decoder that reads no objects gets an encoder with no detector."""
        is_global = preset and preset.attends_to == "global"
        return super().new_encoder(replace(config, objects=0) if is_global else config, preset)

    @cached_property
    def photos(self) -> PhotoFeatures:
        return self.features(self.corpus.photos.files)

    @property
    def appearance_width(self) -> int:
        """The columns of a row that come before any class and box."""
        return self.encoder.feature_width

    def new_model(self, new: NewModel) -> Checkpoint:
        vocabulary, photos = new.vocabulary(self.corpus.images), self.photos
        torch.manual_seed(self.schedule.seed)
        if preset := self.schedule.preset:
            decoder = paper_decoder(preset, len(vocabulary), new.hidden_width, photos)
        else:
            widths = self.encoder.feature_width, new.hidden_width, self.appearance_width
            decoder = own_decoder(len(vocabulary), *widths)
        return Checkpoint(pinned_config(self.encoder), decoder, vocabulary)

    def widened(self, model: Checkpoint, new_words: Sequence[str]) -> Checkpoint:
        torch.manual_seed(self.schedule.seed)
        return with_words(model, new_words, None)

    def examples(self, model: Checkpoint) -> Examples:
        return FeatureExamples(self.corpus.images, self.photos, None, model.vocabulary, 0)


class LayoutRecipe(FeatureRecipe):
    """For rows that end in an object's class and box, which layouts can fill too."""

    takes = frozenset({"layouts"})

    @property
    def appearance_width(self) -> int:
        encoder = self.encoder
        return appearance_width(encoder) if encoder.config.objects else encoder.feature_width

    def examples(self, model: Checkpoint) -> Examples:
        corpus, encoder, layouts = self.corpus, self.encoder, None
        if files := corpus.data.layouts:
            layouts = Layouts(boxes_of(corpus.layouts, files[1], encoder.label_names), encoder)
        # Blanking leaves a row only its class and box.
        blanks = encoder.config.objects and not self.schedule.preset
        blanked = self.appearance_width if blanks else 0
        return FeatureExamples(corpus.images, self.photos, layouts, model.vocabulary, blanked)
