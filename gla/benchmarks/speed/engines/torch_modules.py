"""The reference's modules, in the form that the baselines start from."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gla.benchmarks.speed.engines.beam_loop import BeamLoop, shortlist_length
from gla.benchmarks.speed.engines.graph import Arrays, Run
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.model.decoder import AttentionDecoder, Memory, State


class PlainOutputs(nn.Module):
    """A compiled package cannot hold a named tuple, or the outputs that an encoder lacks."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(output for output in self.module(*inputs) if output is not None)


class Prepare(nn.Module):
    def __init__(self, decoder: AttentionDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.decoder.prepare(features, mask))


class Step(nn.Module):
    """Gives each hypothesis's best few words, so that no [B, K, V] array reaches numpy."""

    def __init__(
        self, decoder: AttentionDecoder, vocabulary: Vocabulary, options: SearchOptions
    ) -> None:
        super().__init__()
        self.decoder, self._vocabulary, self._options = decoder, vocabulary, options
        rules = options.tokenised(vocabulary)
        self._shortlist, self._prefix = shortlist_length(vocabulary, rules), rules.prefix

    def forward(self, words: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        state, memory = State(*tensors[:4]), Memory(*tensors[4:])
        log_probabilities, _, state = self.decoder.step(words, state, memory)
        gains, shortlist = log_probabilities.topk(self._shortlist)
        if self._prefix:
            prefix = torch.tensor(self._prefix).expand(*words.shape, -1)
            shortlist = torch.cat([shortlist, prefix], dim=2)
            gains = log_probabilities.gather(2, shortlist)
        return gains, shortlist, *state

    def typical_inputs(self, photos: Iterable[Arrays]) -> list[Arrays]:
        """What it is given in a search on each photo's features and mask."""
        seen: list[Arrays] = []

        def noting(inputs: Arrays) -> Arrays:
            seen.append(inputs)
            return on_arrays(self)(inputs)

        prepare, width = on_arrays(Prepare(self.decoder)), self.decoder.config.hidden_width
        search = BeamLoop(prepare, noting, 1, width, self._vocabulary, self._options)
        for features, mask in photos:
            search(features, mask)
        return seen


def at_its_fastest(encoder: nn.Module) -> nn.Module:
    """Turn on fused attention and channels-last convolutions, which the reference forgoes."""
    for network in encoder.modules():
        # set_attn_implementation would refuse, for the sake of a backbone that has no attention.
        if getattr(network, "_supports_sdpa", False):
            network.config._attn_implementation = "sdpa"  # type: ignore[union-attr]
    return encoder.to(memory_format=torch.channels_last)


def on_arrays(module: nn.Module) -> Run:
    @torch.inference_mode()
    def run(inputs: Arrays) -> Arrays:
        outputs = module(*map(torch.from_numpy, inputs))
        return [output.numpy() for output in outputs if output is not None]

    return run
