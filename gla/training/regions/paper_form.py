"""Training on siglip-regions in the paper's form, whose rows are SigLIP's own embeddings."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from torch import Tensor

from gla.model.encoders.regions.encoder import HEAD, Regions, SiglipRegions
from gla.model.encoders.regions.rows import names_table
from gla.training.cache import Cache
from gla.training.caption_tokens import Batch, CaptionTokens, EndToEndExamples
from gla.training.regions.head_recipe import HeadRecipe


class PaperFormRecipe(HeadRecipe):
    @classmethod
    def new_encoder(cls, config: Any, *_: object) -> SiglipRegions:
        encoder = super().new_encoder(replace(config, noun_rows=0))
        encoder.take_tables({"noun_names": names_table(list(encoder.label_names))})
        return encoder

    def end_to_end(self, captions: CaptionTokens) -> EndToEndExamples:
        patches = self.patches(self.corpus.photos.files)
        return _HeadExamples(captions, patches, self.encoder.regions_fp32, self.device)


class _HeadExamples(EndToEndExamples):
    """A box's corners weigh the patches that it pools, which is the gradient's way to the head."""

    def __init__(
        self, captions: CaptionTokens, patches: Cache, regions: Regions, device: str
    ) -> None:
        super().__init__(captions)
        self._patches, self._device = patches, device
        self._regions = copy.deepcopy(regions).requires_grad_(False).to(device)
        self.trained = self._regions.head.requires_grad_(True)

    def draw(self, captions: Tensor) -> Batch:
        patches = self._patches.stacked("patches", self.captions.image[captions].tolist())
        features, mask, *_ = self._regions(patches.to(self._device).float(), with_keywords=False)
        return Batch(features, mask, self.captions.tokens[captions])

    def tables(self) -> dict[str, Tensor]:
        return self.trained.state_dict(prefix=HEAD)

    def _sources(self) -> Iterable[Tensor]:
        return self.tables().values()
