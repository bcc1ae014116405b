"""The encoder of the default model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.errors import CheckpointError
from gla.model.encoders.base import Encoder, Encoding
from gla.model.encoders.boxes import patch_coverage
from gla.model.encoders.configs import SiglipRegionsConfig
from gla.model.encoders.regions.head import CANDIDATES, DetectionHead, best_objects
from gla.model.encoders.regions.rows import (
    CONFIDENCE_WEIGHTS,
    EmbeddingRows,
    RegionRows,
    Seen,
    names_of,
)
from gla.model.encoders.regions.siglip import Patches, Pooling, grid_side, load_vision

HEAD = "head."  # starts the name of each of its weights among the tables
CONFIDENCE = "confidence"  # a table that only a calibrated model has


class Regions(nn.Module):
    """All that follows the patches."""

    edges: Tensor  # [G+1] of the patches, along either axis
    words: RegionRows | EmbeddingRows

    def __init__(self, vision: Any, head: DetectionHead, objects: int) -> None:
        super().__init__()
        if objects > (most := min(CANDIDATES, head.side**2)):
            raise CheckpointError(f"objects must be from 1 to {most} here, not {objects}")
        self.head, self.pooling, self._objects = head, Pooling(vision), objects
        self.register_buffer("edges", torch.linspace(0, 1, head.side + 1), False)

    def forward(self, patches: Tensor, with_keywords: bool) -> Encoding:
        return self.words.encoding(self.see(patches), with_keywords=with_keywords)

    def see(self, patches: Tensor) -> Seen:
        predictions = self.head(patches)
        class_scores, boxes = best_objects(predictions, self._objects)
        of_boxes = patch_coverage(boxes, self.edges, lambda lengths: lengths * self.head.side)
        coverage = functional.pad(of_boxes, (0, 0, 1, 0), value=1.0)
        embeddings = self.pooling(patches, coverage)
        return Seen(embeddings, class_scores, boxes, predictions.presence_logits)


class SiglipRegions(Encoder):
    """Pixels to a scene row, the best objects' rows and the best nouns' rows; see `RegionRows`."""

    config: SiglipRegionsConfig

    def __init__(self, config: SiglipRegionsConfig, tables: Mapping[str, Tensor]) -> None:
        """With only its head's tables it can `see`, which is what fitting the others takes."""
        super().__init__()
        self.config, self.boxless_rows = config, config.noun_rows
        vision, self.pins = load_vision(config)
        self.patches, self._width = Patches(vision), vision.config.hidden_size
        weights = {n.removeprefix(HEAD): t for n, t in tables.items() if n.startswith(HEAD)}
        head = DetectionHead.of(weights, self._width, grid_side(vision))
        # The ending of this name keeps its arithmetic in fp32 in every precision.
        self.regions_fp32 = Regions(vision, head, config.objects)
        if len(weights) < len(tables):
            self.take_tables(tables)
        self.eval()

    @property
    def words(self) -> RegionRows:
        assert isinstance(self.regions_fp32.words, RegionRows)
        return self.regions_fp32.words

    def take_tables(self, tables: Mapping[str, Tensor]) -> None:
        regions = self.regions_fp32
        if self.config.noun_rows:
            regions.words = RegionRows(tables, self.config, self._width, regions.head.class_count)
        else:
            regions.words = EmbeddingRows(tables, self._width)
        self.feature_width = regions.words.feature_width
        self.label_names = names_of(regions.words.noun_names)
        weights = tables[CONFIDENCE].tolist() if CONFIDENCE in tables else []
        self.confidence = dict(zip(CONFIDENCE_WEIGHTS, weights, strict=False))

    def tables(self) -> dict[str, Tensor]:
        regions = self.regions_fp32
        tables = regions.head.state_dict(prefix=HEAD) | dict(regions.words.named_buffers())
        if self.confidence:
            tables[CONFIDENCE] = torch.tensor(list(self.confidence.values()))
        return tables

    def forward(self, pixels: Tensor) -> Encoding:
        """Encode uint8 pixels [B, S, S, 3]."""
        encoding: Encoding = self.regions_fp32(*self.patches(pixels), bool(self.confidence))
        return encoding
