"""Choosing the captions that the encoder remembers."""

import torch
from torch import Tensor

from gla.model.encoders.word_rows import unit
from gla.training.caption_tokens import CaptionTokens

MOST_REMEMBERED = 3000
K_MEANS_ROUNDS = 4


def choose_memory(captions: CaptionTokens, vectors: Tensor, scenes: Tensor) -> Tensor:
    """Caption numbers that cover the images' `scenes` [I, W], from their `vectors` [C, W].

    Text without photos is there for its variety, so it gets more than its share.
    """
    is_text = torch.arange(len(scenes)) >= sum(captions.images_a_kind[:2])
    groups = [group for flags in (~is_text, is_text) if len(group := flags.nonzero()[:, 0])]
    total = sum(len(group) ** 0.5 for group in groups)
    images = torch.cat(
        [
            group[_typical(scenes[group], round(MOST_REMEMBERED * len(group) ** 0.5 / total))]
            for group in groups
        ]
    )
    fit = (vectors * scenes[captions.image]).sum(1)
    spans = zip(captions.first_caption[images], captions.captions_an_image[images], strict=True)
    return torch.stack([first + fit[first : first + count].argmax() for first, count in spans])


def nearest(queries: Tensor, keys: Tensor, count: int = 1) -> Tensor:
    """[Q, count], by dot product."""
    count = min(count, len(keys))
    return torch.cat([(part @ keys.T).topk(count).indices for part in queries.split(2048)])


def _typical(points: Tensor, count: int) -> Tensor:
    """The points nearest to the centres of spherical k-means."""
    first = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:count]
    centres = points[first]
    for _ in range(K_MEANS_ROUNDS):
        members = nearest(points, centres)[:, 0]
        centres = unit((1e-3 * centres).index_add(0, members, points))
    chosen: Tensor = nearest(centres, points).unique()
    return chosen
