"""gla's own optimiser and the paper's, each with its schedule of rates."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

WARM_UP = 0.04  # of the run
WEIGHT_DECAY = 0.05
SGD_HALVINGS = (0.6, 0.7, 0.8, 0.9)  # fractions of the run


class AdamW:
    """A short warm-up, then a linear decay to zero, on the mean loss of a token."""

    largest_gradient = 1.0

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        self.inner: torch.optim.Optimizer = torch.optim.AdamW(
            weights, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
        )

    @staticmethod
    def rate_factor(done: float) -> float:
        return min(done / WARM_UP, (1 - done) / (1 - WARM_UP))

    @staticmethod
    def objective(token_loss: Tensor, tokens_a_caption: Tensor) -> Tensor:
        return token_loss


class Sgd:
    """The paper's: momentum 0.9 and a rate that steps down, on a caption's summed loss (Eq. 6).

    The paper says neither where the steps come nor whether gradients are clipped.
    """

    largest_gradient = 10.0

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        self.inner: torch.optim.Optimizer = torch.optim.SGD(weights, momentum=0.9, fused=True)

    @staticmethod
    def rate_factor(done: float) -> float:
        return 0.5 ** sum(done >= step for step in SGD_HALVINGS)

    @staticmethod
    def objective(token_loss: Tensor, tokens_a_caption: Tensor) -> Tensor:
        return token_loss * tokens_a_caption


OPTIMISERS: dict[str, type[AdamW | Sgd]] = {"adamw": AdamW, "sgd": Sgd}
