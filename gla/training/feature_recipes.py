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
from gla.training.layouts import Layouts, boxes_of
from gla.training.new_decoder import own_decoder, paper_decoder, with_words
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

    def new_model(self, new: NewModel) -> Checkpoint:
        vocabulary, photos = new.vocabulary(self.corpus.images), self.photos
        torch.manual_seed(self.schedule.seed)
        if preset := self.schedule.preset:
            decoder = paper_decoder(preset, len(vocabulary), new.hidden_width, photos)
        else:
            decoder = own_decoder(len(vocabulary), new.hidden_width, self.encoder)
        return Checkpoint(pinned_config(self.encoder), decoder, vocabulary)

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


class LayoutRecipe(FeatureRecipe):
    """For rows that end in an object's class and box, which layouts can fill too."""

    takes = frozenset({"layouts"})
