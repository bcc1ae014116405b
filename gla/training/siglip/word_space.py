"""Words and captions as vectors of one space."""

import torch
from torch import Tensor
from torch.nn import functional

from gla.model.encoders.word_rows import unit
from gla.training.caption_tokens import PADDING, CaptionTokens

SPECIAL_TOKENS = 3
# Words come commonest first, and count fully in a caption's vector from about this rank on.
TELLING_RANK = 180


def fit_word_map(embedded: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The centre [T] of a word model's vectors, and a map [T, W] to their main directions."""
    centre = embedded.mean(0)
    variances, directions = torch.linalg.eigh((embedded - centre).T.cov().double())
    # Half-way to whitening, which spreads similar words apart without raising mere noise.
    scaled = (directions / variances.clamp(min=1e-3 * float(variances[-1])) ** 0.25).flip(1)
    return centre, functional.pad(scaled, (0, width - scaled.shape[1])).float()


def word_vectors(embedded: Tensor, centre: Tensor, word_map: Tensor) -> Tensor:
    return unit((embedded - centre) @ word_map)


def rarity(tokens: Tensor) -> Tensor:
    """From 0 for special tokens and the commonest word, to 1."""
    rank = (tokens - SPECIAL_TOKENS).clamp(min=0)
    return ((rank / 3).log1p() / torch.tensor(TELLING_RANK / 3).log1p()).clamp(max=1)


def caption_vectors(captions: CaptionTokens, words: Tensor) -> Tensor:
    """Unit vectors [C, W]: each caption's words [V, W], summed by their rarity."""
    weighted = words * rarity(torch.arange(len(words)))[:, None]
    return unit(functional.embedding_bag(captions.tokens.clamp(min=0), weighted, mode="sum"))


def image_sums(captions: CaptionTokens, per_caption: Tensor) -> Tensor:
    sums = per_caption.new_zeros(len(captions.captions_an_image), *per_caption.shape[1:])
    return sums.index_add_(0, captions.image, per_caption)


def nearest(queries: Tensor, keys: Tensor, count: int = 1) -> Tensor:
    """[Q, count], by dot product."""
    count = min(count, len(keys))
    return torch.cat([(part @ keys.T).topk(count).indices for part in queries.split(2048)])


def agreement(captions: CaptionTokens) -> Tensor:
    """[C]: the fraction of each caption's words and word pairs that its image's others hold."""
    tokens, image = captions.tokens, captions.image
    weights, words = rarity(tokens), int(tokens.max()) + 1
    pairs = tokens[:, :-1] * words + tokens[:, 1:]
    others = (captions.captions_an_image[image] - 1).clamp(min=1)
    fractions = torch.zeros(len(tokens))
    for grams, weight in (
        (tokens[:, 1:], weights[:, 1:]),
        (pairs, weights[:, :-1] + weights[:, 1:]),
    ):
        present = tokens[:, 1:] != PADDING
        caption = present.nonzero()[:, 0]
        _, gram = grams[present].unique(return_inverse=True)
        kinds = int(gram.max()) + 1
        # A gram counts once in a caption, or repeating oneself would look like agreeing.
        own, which = (caption * kinds + gram).unique(return_inverse=True)
        _, pair, holders = (image[own // kinds] * kinds + own % kinds).unique(
            return_inverse=True, return_counts=True
        )
        held = torch.zeros_like(weight).masked_scatter(present, holders[pair][which] - 1.0)
        fractions += (held * weight).sum(1) / ((weight * present).sum(1).clamp(min=1e-6) * others)
    return fractions / 2
