"""An output layer that shares the word embedding, which lets a rare word be copied from a row."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.model.decoder import AttentionDecoder

# A sampled softmax scores the commonest words, the batch's own, and this many of the rest.
COMMON_WORDS, SAMPLED_WORDS = 500, 900


class TiedOutput(nn.Module):
    def __init__(self, projection: Tensor, bias: nn.Parameter, embed: nn.Embedding) -> None:
        super().__init__()
        self.projection, self.bias = nn.Parameter(projection), bias
        # As a plain attribute, the embedding would be saved twice.
        self._embedding: Callable[[], Tensor] = lambda: embed.weight

    def forward(self, states: Tensor) -> Tensor:
        return functional.linear(states @ self.projection.T, self._embedding(), self.bias)

    def losses(self, states: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy [N] of h2 [N, H]. It is exact when no gradient is being taken."""
        scored = torch.zeros_like(self.bias, dtype=torch.bool)
        scored[: COMMON_WORDS if torch.is_grad_enabled() else None] = True
        scored[targets] = True
        rest = (~scored).nonzero()[:, 0]
        sampled = rest[torch.randperm(len(rest))[:SAMPLED_WORDS]]
        words = torch.cat([scored.nonzero()[:, 0], sampled])
        stands_for = torch.where(scored[words], 1.0, len(rest) / max(len(sampled), 1))
        logits = functional.linear(
            states @ self.projection.T,
            functional.embedding(words, self._embedding()),
            self.bias[words] + stands_for.log(),
        )
        return functional.cross_entropy(logits, (scored.cumsum(0) - 1)[targets], reduction="none")


@contextlib.contextmanager
def staying_tied(decoder: AttentionDecoder) -> Iterator[None]:
    """Within the block, the output layer of a decoder that is tied is a `TiedOutput`."""
    plain, projection = decoder.output, decoder.output_projection()
    if projection is None:
        yield
        return
    decoder.register_module("output", tied := TiedOutput(projection, plain.bias, decoder.embed))
    try:
        yield
    finally:
        plain.weight.data = decoder.embed.weight.data @ tied.projection.data
        decoder.output = plain
