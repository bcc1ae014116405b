"""An output layer that shares the word embedding, which lets a rare word be copied from a row."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.model.decoder import AttentionDecoder

# A sampled softmax scores the commonest words, the batch's own, and this many of the rest.
COMMON_WORDS, SAMPLED_WORDS = 500, 900


class TiedOutput(nn.Module):
    def __init__(self, projection: Tensor, bias: nn.Parameter) -> None:
        super().__init__()
        self.projection, self.bias = nn.Parameter(projection), bias

    def loss(self, states: Tensor, targets: Tensor, embedding: Tensor) -> Tensor:
        """Mean cross-entropy of h2 [N, H]. It is exact when no gradient is being taken."""
        scored = torch.zeros_like(self.bias, dtype=torch.bool)
        scored[: COMMON_WORDS if torch.is_grad_enabled() else None] = True
        scored[targets] = True
        rest = (~scored).nonzero()[:, 0]
        sampled = rest[torch.randperm(len(rest))[:SAMPLED_WORDS]]
        words = torch.cat([scored.nonzero()[:, 0], sampled])
        stands_for = torch.where(scored[words], 1.0, len(rest) / max(len(sampled), 1))
        logits = functional.linear(
            states @ self.projection.T,
            functional.embedding(words, embedding),
            self.bias[words] + stands_for.log(),
        )
        return functional.cross_entropy(logits, (scored.cumsum(0) - 1)[targets])


@contextlib.contextmanager
def staying_tied(decoder: AttentionDecoder) -> Iterator[None]:
    """Within the block, the output layer of a decoder that is tied is a `TiedOutput`."""
    plain, projection = decoder.output, decoder.output_projection()
    if projection is None:
        yield
        return
    decoder.register_module("output", tied := TiedOutput(projection, plain.bias))
    try:
        yield
    finally:
        plain.weight.data = decoder.embed.weight.data @ tied.projection.data
        decoder.output = plain
