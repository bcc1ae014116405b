"""Fitting the tables that take SigLIP's embedding of a photo to a scene vector and to nouns."""

import torch
from torch import Tensor

from gla.model.encoders.word_rows import unit
from gla.training.caption_tokens import CaptionTokens
from gla.training.siglip.word_space import SPECIAL_TOKENS, nearest

MOST_REMEMBERED, K_MEANS_ROUNDS = 3000, 4
MEMORY_SHARPNESS = 65.0
RIDGE_PENALTY = 1.0
RIDGE_WEIGHT = 0.65  # of the scene vector, beside the memory's
NOUN_WEIGHT = 0.8  # in the regression, beside a photo's or a remembered caption's
NOUN_PRIOR, COMMON_RANK = 0.008, 30
# Some texts match every photo a little. So much of their score for the mean photo is taken off.
HUB_CORRECTION = 0.5


def noun_prior(tokens: Tensor) -> Tensor:
    """Added to nouns' scores, so that a rare one must match better than a common one."""
    return -NOUN_PRIOR * (tokens - SPECIAL_TOKENS + 1.0).clamp(min=COMMON_RANK).log()


def noun_tables(
    keys: Tensor, tokens: Tensor, vectors: Tensor, photo_centre: Tensor
) -> dict[str, Tensor]:
    """From the nouns' centred SigLIP embeddings [N, E], tokens [N] and word vectors [N, W]."""
    return {
        "noun_keys": keys,
        "noun_bias": noun_prior(tokens) - HUB_CORRECTION * keys @ photo_centre,
        "noun_vectors": vectors,
        "noun_tokens": tokens,
    }


def choose_memory(captions: CaptionTokens, vectors: Tensor, scenes: Tensor) -> Tensor:
    """Captions to remember, which cover the images' `scenes` [I, W], by their `vectors` [C, W].

    Text without photos is there for its variety, so it is favoured over its number.
    """
    is_text = torch.arange(len(scenes)) >= sum(captions.images_a_kind[:2])
    groups = [group for flags in (~is_text, is_text) if len(group := flags.nonzero()[:, 0])]
    total = sum(len(group) ** 0.5 for group in groups)
    counts = (round(MOST_REMEMBERED * len(group) ** 0.5 / total) for group in groups)
    images = torch.cat([g[_typical(scenes[g], n)] for g, n in zip(groups, counts, strict=True)])
    fit = (vectors * scenes[captions.image]).sum(1)
    spans = zip(captions.first_caption[images], captions.captions_an_image[images], strict=True)
    return torch.stack([first + fit[first : first + count].argmax() for first, count in spans])


def scene_tables(
    remembered: tuple[Tensor, Tensor], photos: tuple[Tensor, Tensor], nouns: tuple[Tensor, Tensor]
) -> dict[str, Tensor]:
    """Each pair is SigLIP's unit embeddings [., E] and the vectors [., W] that they should give.

    The scene is a ridge regression plus attention over the remembered captions. SigLIP keeps text
    and photos a fixed step apart, so each kind is centred on its own mean.
    """
    kinds = ((remembered, 1.0), (photos, 1.0), (nouns, NOUN_WEIGHT))
    inputs = torch.cat([weight * _centred(pair[0]) for pair, weight in kinds])
    outputs = torch.cat([weight * _centred(pair[1]) for pair, weight in kinds])
    penalty = RIDGE_PENALTY * torch.eye(inputs.shape[1])
    scene_map = torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ outputs)
    photo_centre, keys = photos[0].mean(0), MEMORY_SHARPNESS * _centred(remembered[0])
    return {
        "scene_map": RIDGE_WEIGHT * scene_map,
        "scene_bias": RIDGE_WEIGHT * (photos[1].mean(0) - photo_centre @ scene_map),
        "memory_keys": keys,
        "memory_bias": -HUB_CORRECTION * keys @ photo_centre,
        "memory_values": remembered[1],
        "photo_centre": photo_centre,
    }


def _typical(points: Tensor, count: int) -> Tensor:
    """The points nearest to the centres of spherical k-means."""
    first = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:count]
    centres = points[first]
    for _ in range(K_MEANS_ROUNDS):
        members = nearest(points, centres)[:, 0]
        centres = unit((1e-3 * centres).index_add(0, members, points))
    chosen: Tensor = nearest(centres, points).unique()
    return chosen


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(0)
