"""Fitting the weights that turn a caption's support into the chance that the caption is right."""

import logging
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from gla.core.mentions import mentions
from gla.model.checkpoint import Checkpoint
from gla.model.encoders.base import Encoding
from gla.training.feature_cache import PhotoFeatures
from gla.training.held_out import captions_of

log = logging.getLogger("gla")
PENALTY, NEWTON_STEPS = 0.5, 25


def fit_confidence(model: Checkpoint, photos: Encoding, names: Sequence[Sequence[str]]) -> Tensor:
    """A logistic regression, in the order of `CONFIDENCE_WEIGHTS`, on naming one of `names`."""
    assert photos.support is not None
    captions = captions_of(model, PhotoFeatures(photos.features, photos.mask))
    terms, right = [], []
    for (words, best), support, own in zip(captions, photos.support, names, strict=True):
        said = [0.0, *support[list(best.tokens)].tolist()]
        terms.append([1.0, max(said), min(said), fmean(best.word_scores or [0.0])])
        right.append(float(mentions(" ".join(words), *own)))
    log.info("%.0f%% of the %d subjects are named", 100 * fmean(right), len(right))

    inputs, targets = torch.tensor(terms).double(), torch.tensor(right).double()
    weights = inputs.new_zeros(inputs.shape[1])
    for _ in range(NEWTON_STEPS):
        chances = (inputs @ weights).sigmoid()
        gradient = inputs.T @ (chances - targets) + PENALTY * weights
        hessian = inputs.T * (chances * (1 - chances)) @ inputs + PENALTY * torch.eye(len(weights))
        weights -= torch.linalg.solve(hessian, gradient)
    return weights.float()
