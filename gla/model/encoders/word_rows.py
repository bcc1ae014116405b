"""SigLIP's embedding and detected objects, as rows in a space of word vectors.

Captions can be placed in that space too, which lets text without photos train the decoder.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.errors import CheckpointError
from gla.model.encoders.boxes import GEOMETRY_WIDTH, box_geometry
from gla.model.encoders.configs import WordRowsConfig

VECTOR_LENGTH = 4.0  # of a scene or word vector in a row
# Nouns whose scores are about this close share their ranks, so that a row is continuous in them.
RANK_SOFTNESS = 0.002
SCENE_VOTE = 0.05  # the weight, in a noun's score, of its similarity to the scene vector
# The axes are: E, SigLIP's embedding; W, a word vector; M, remembered captions; N, nouns;
# K, the detector's classes; and T, the word model's embedding.
TABLE_AXES = {
    "scene_map": "EW",
    "scene_bias": "W",
    "memory_keys": "ME",
    "memory_bias": "M",
    "memory_values": "MW",
    "noun_keys": "NE",
    "noun_bias": "N",
    "noun_vectors": "NW",
    "label_vectors": "KW",
    # Only training reads these.
    "noun_tokens": "N",
    "noun_centre": "E",
    "photo_centre": "E",
    "caption_centre": "W",
    "word_centre": "T",
    "word_map": "TW",
}


class WordRows(nn.Module):
    """A row is [scene vector | word vector | is a noun, rank | an object's score, geometry].

    Every row repeats the scene, so that attending to an object or a noun never hides it.
    """

    table_axes: ClassVar[dict[str, str]] = TABLE_AXES
    scene_map: Tensor
    scene_bias: Tensor
    memory_keys: Tensor
    memory_bias: Tensor
    memory_values: Tensor
    noun_keys: Tensor
    noun_bias: Tensor
    noun_vectors: Tensor
    label_vectors: Tensor
    noun_tokens: Tensor
    noun_centre: Tensor
    photo_centre: Tensor
    caption_centre: Tensor
    word_centre: Tensor
    word_map: Tensor

    def __init__(
        self, tables: Mapping[str, Tensor], config: WordRowsConfig, embedding: int, classes: int
    ) -> None:
        super().__init__()
        sizes = {"E": embedding, "K": classes}
        for name, axes in self.table_axes.items():
            shape = tuple(tables[name].shape) if name in tables else ()
            if len(shape) != len(axes) or shape != tuple(map(sizes.setdefault, axes, shape)):
                raise CheckpointError(f"the encoder's table {name} does not fit its networks")
            self.register_buffer(name, tables[name])
        if sizes["N"] < config.noun_rows:
            raise CheckpointError(f"{sizes['N']} nouns cannot fill {config.noun_rows} noun rows")
        self.noun_rows = config.noun_rows
        self.feature_width = 2 * sizes["W"] + 3 + GEOMETRY_WIDTH

    def forward(self, embedding: Tensor, probabilities: Tensor, boxes: Tensor) -> Tensor:
        """SigLIP's [B, E], and DETR's [B, n, K] and [B, n, 4], to rows [B, 1+n+k, D]."""
        return self.rows_of_classes(*self.describe(embedding), probabilities, boxes)

    def describe(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """The scene vector [..., W] and each noun's score [..., N]."""
        photo = unit(embedding)
        return self.scene_of(photo), self.noun_scores(photo)

    def scene_of(self, photo: Tensor) -> Tensor:
        """Here and below, the embedding has a length of 1."""
        recalled = functional.linear(photo, self.memory_keys, self.memory_bias).softmax(-1)
        return unit(photo @ self.scene_map + self.scene_bias + recalled @ self.memory_values)

    def noun_scores(self, photo: Tensor) -> Tensor:
        return functional.linear(photo, self.noun_keys, self.noun_bias)

    def voted(self, scene: Tensor, noun_scores: Tensor) -> Tensor:
        return noun_scores + SCENE_VOTE * functional.linear(scene, self.noun_vectors)

    def rows_of_classes(
        self, scene: Tensor, noun_scores: Tensor, probabilities: Tensor, boxes: Tensor
    ) -> Tensor:
        vectors, voted = probabilities @ self.label_vectors, self.voted(scene, noun_scores)
        return self.rows(scene, voted, vectors, probabilities.amax(-1), boxes)

    def rows(
        self, scene: Tensor, voted: Tensor, vectors: Tensor, scores: Tensor, boxes: Tensor
    ) -> Tensor:
        """The objects are word vectors [B, n, W], scores [B, n] and boxes [B, n, 4]."""
        best, nouns = voted.topk(self.noun_rows)  # [B, k]
        beaten = torch.sigmoid((best[:, None] - best[..., None]) / RANK_SOFTNESS)
        ranks = beaten.sum(-1, keepdim=True) / self.noun_rows  # [B, k, 1]
        noun_facts = functional.pad(2 * ranks - 1, (1, 0), value=1.0)
        noun_rows = torch.cat([VECTOR_LENGTH * self.noun_vectors[nouns], noun_facts], dim=-1)
        noun_rows = functional.pad(noun_rows, (0, 1 + GEOMETRY_WIDTH))

        object_facts = torch.cat([scores[..., None], box_geometry(boxes)], -1)
        named = VECTOR_LENGTH * vectors
        object_rows = torch.cat([named, functional.pad(object_facts, (2, 0))], dim=-1)

        local = functional.pad(torch.cat([object_rows, noun_rows], dim=1), (0, 0, 1, 0))
        scenes = (VECTOR_LENGTH * scene)[:, None].expand(-1, local.shape[1], -1)
        return torch.cat([scenes, local], dim=-1)


def unit(vectors: Tensor) -> Tensor:
    # Adding so small a number would not do: the ONNX optimiser takes it for 0.
    return vectors / vectors.square().sum(-1, keepdim=True).clamp(min=1e-12).sqrt()
