"""The reference's modules, in the form that the baselines start from."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from gla.benchmarks.speed.engines.base import Workload
from gla.benchmarks.speed.engines.graph import Arrays, Graph, Run, search_on_graphs
from gla.core.files import key_of
from gla.model.decoder import AttentionDecoder, Memory, State


class Prepare(nn.Module):
    def __init__(self, decoder: AttentionDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.decoder.prepare(features, mask))


class Step(nn.Module):
    """Gives each hypothesis's best few words, so that no [B, K, V] array reaches numpy."""

    def __init__(self, decoder: AttentionDecoder, work: Workload) -> None:
        super().__init__()
        rules = work.options.tokenised(work.vocabulary)
        n = rules.no_repeat_ngram_size
        # The n-grams that start alike do not overlap, unless their last word is one of the others.
        repeats = n and (rules.max_length - 1) // n + n - 1
        most_banned = len(work.vocabulary.banned) + len(rules.banned) + 1 + repeats
        self._shortlist = min(rules.beam_size + most_banned, len(work.vocabulary))
        self.decoder, self._prefix = decoder, rules.prefix

    def forward(self, words: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        state, memory = State(*tensors[:4]), Memory(*tensors[4:])
        log_probabilities, _, state = self.decoder.step(words, state, memory)
        gains, shortlist = log_probabilities.topk(self._shortlist)
        if self._prefix:
            prefix = torch.tensor(self._prefix).expand(*words.shape, -1)
            shortlist = torch.cat([shortlist, prefix], dim=2)
            gains = log_probabilities.gather(2, shortlist)
        return gains, shortlist, *state


def decoder_graphs(
    decoder: AttentionDecoder, work: Workload, typical: Callable[[], list[Any]], typical_key: str
) -> list[Graph]:
    """`typical` gives a few photos' features and masks, each a batch of one, for calibration."""
    prepare, step = Prepare(decoder), Step(decoder, work)

    @cache
    def typical_steps() -> list[Arrays]:
        seen: list[Arrays] = []

        def noting(inputs: Arrays) -> Arrays:
            seen.append(inputs)
            return on_arrays(step)(inputs)

        for photo in typical():
            search_on_graphs(on_arrays(prepare), noting, work, 1, *photo)
        return seen

    key = key_of(asdict(decoder.config), asdict(work.shape), weights_key(decoder))
    step_key = key_of(key, asdict(work.options), asdict(work.vocabulary))
    return [
        Graph("prepare", key, prepare, typical, typical_key),
        Graph("step", step_key, step, typical_steps, typical_key),
    ]


def weights_key(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor.numpy(force=True).tobytes())
    return digest.hexdigest()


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
