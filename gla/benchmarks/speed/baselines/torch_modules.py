"""The reference's modules, in the form that the baselines start from."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from gla.benchmarks.speed.baselines.beam_loop import BEAM, BeamLoop, shortlist_length
from gla.benchmarks.speed.baselines.graph import Arrays, Run
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.model.decoder import AttentionDecoder, Memory, State


class PlainOutputs(nn.Module):
    """A compiled package cannot hold a named tuple."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.module(*inputs))


class Prepare(nn.Module):
    def __init__(self, decoder: AttentionDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.decoder.prepare(features, mask))


class Step(nn.Module):
    """Gives each hypothesis's best few words, so that no [B, K, V] array reaches numpy."""

    def __init__(self, decoder: AttentionDecoder, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.decoder, self._shortlist = decoder, shortlist_length(vocabulary)

    def forward(self, words: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        state, memory = State(*tensors[:4]), Memory(*tensors[4:])
        log_probabilities, _, state = self.decoder.step(words, state, memory)
        return *log_probabilities.topk(self._shortlist), *state


def at_its_fastest(encoder: nn.Module) -> nn.Module:
    """Turn on fused attention and channels-last convolutions, which the reference forgoes."""
    for network in encoder.children():
        # set_attn_implementation would refuse, for the sake of a backbone that has no attention.
        if getattr(network, "_supports_sdpa", False):
            network.config._attn_implementation = "sdpa"  # type: ignore[union-attr]
    return encoder.to(memory_format=torch.channels_last)


def on_arrays(module: nn.Module) -> Run:
    @torch.inference_mode()
    def run(inputs: Arrays) -> Arrays:
        return [output.numpy() for output in module(*map(torch.from_numpy, inputs))]

    return run


def prepare_example(decoder: AttentionDecoder, rows: int, batch: int) -> Arrays:
    features = np.zeros((batch, rows, decoder.config.feature_width), np.float32)
    return features, np.ones((batch, rows), bool)


def step_example(decoder: AttentionDecoder, rows: int, batch: int) -> Arrays:
    state = (np.zeros((batch, BEAM, decoder.config.hidden_width), np.float32) for _ in range(4))
    memory = on_arrays(Prepare(decoder))(prepare_example(decoder, rows, batch))
    return np.zeros((batch, BEAM), np.int64), *state, *memory


def step_inputs(
    decoder: AttentionDecoder, vocabulary: Vocabulary, photos: Iterable[Arrays]
) -> list[Arrays]:
    """What the step is given in searches on each photo's features and mask."""
    seen: list[Arrays] = []
    step = on_arrays(Step(decoder, vocabulary))

    def noting(inputs: Arrays) -> Arrays:
        seen.append(inputs)
        return step(inputs)

    loop = BeamLoop(on_arrays(Prepare(decoder)), noting, vocabulary, decoder.config.hidden_width)
    for features, mask in photos:
        loop.search(features, mask, SearchOptions())
    return seen
