"""What both forms of siglip-regions share: a fitted head, run once on cached patches."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gla.core.files import key_of
from gla.errors import GlaError
from gla.model.encoders.base import Encoding
from gla.model.encoders.configs import EncoderConfig
from gla.model.encoders.regions.encoder import HEAD, SiglipRegions
from gla.model.encoders.regions.rows import Seen
from gla.training.cache import Cache, Entry, weights_digest
from gla.training.data import Data
from gla.training.feature_cache import PhotoFeatures
from gla.training.presets import Preset
from gla.training.recipe import Recipe
from gla.training.regions.fit_head import cached_patches, read_head

BATCH_SIZE = 256


class HeadRecipe(Recipe):
    encoder: SiglipRegions

    @classmethod
    def check(cls, data: Data, config: EncoderConfig, preset: Preset | None, is_new: bool) -> None:
        super().check(data, config, preset, is_new)
        if is_new and not config.detector:
            raise GlaError(
                f"a new {config.name} model needs --detector, the file that gla-train "
                f"--fit-detector --encoder {config.name} writes"
            )

    @classmethod
    def new_encoder(cls, config: Any, *_: object) -> SiglipRegions:
        weights, classes = read_head(Path(config.detector))
        tables = {HEAD + name: weight for name, weight in weights.items()}
        encoder = SiglipRegions(replace(config, detector=""), tables)
        encoder.label_names = tuple(classes)
        return encoder

    def features(self, photos: Sequence[Path]) -> PhotoFeatures:
        encoding = self.encoding(photos)
        return PhotoFeatures(encoding.features.half(), encoding.mask)

    def encoding(self, photos: Sequence[Path]) -> Encoding:
        seen, words = self.see(photos), self.encoder.regions_fp32.words
        batches = torch.arange(len(photos)).split(BATCH_SIZE)
        parts = [words.encoding(part_of(seen, b), with_keywords=True).outputs() for b in batches]
        return Encoding(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})

    def patches(self, photos: Sequence[Path]) -> Cache:
        encoder = self.encoder
        return cached_patches(encoder.patches, encoder.config.image_size, photos, self.device)

    def see(self, photos: Sequence[Path]) -> Seen:
        """In fp16."""
        patches, regions = self.patches(photos), self.encoder.regions_fp32

        def see(batch: list[int]) -> list[Entry]:
            seen = regions.see(patches.stacked("patches", batch).to(self.device).float())
            return [Seen(*each)._asdict() for each in zip(*seen, strict=True)]

        folder = patches.folder / key_of(weights_digest(regions), self.encoder.config.objects)
        regions.to(self.device)
        cache = Cache(folder, patches.keys).fill("regions", see)
        regions.cpu()
        return Seen(*map(cache.stacked, Seen._fields))


def part_of(seen: Seen, batch: Tensor) -> Seen:
    return Seen(*(part[batch].float() for part in seen))
