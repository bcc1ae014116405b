"""The reference itself, with PyTorch's own ways to make it fast."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gla.benchmarks.speed.engines.base import Beams, Encode, ModelEngine, Search
from gla.benchmarks.speed.engines.models import ExportedModel
from gla.errors import GlaError
from gla.runtime.settings import Settings


def start_torch(settings: Settings) -> Any:
    import torch

    if settings.needs_gpu:
        if not torch.cuda.is_available():
            raise GlaError("this PyTorch cannot use the GPU; install a build of it for CUDA")
        torch.cuda.set_device(settings.gpu_index)
        torch.backends.cudnn.benchmark = True
    torch.set_num_threads(settings.thread_count)
    return torch


class Eager(ModelEngine):
    runtime = "torch"

    def open_encoder(self, model: ExportedModel, batch: int) -> Encode:
        from gla.benchmarks.speed.engines.torch_modules import at_its_fastest

        torch = start_torch(self.settings)
        encoder = at_its_fastest(model.encoder).to(self._decoder.output.weight)

        def encode(pixels: np.ndarray) -> Any:
            with torch.inference_mode():
                encoding = encoder(torch.from_numpy(pixels).to(self.settings.device))
            if self.settings.needs_gpu:
                torch.cuda.synchronize()  # or its time would count as the decoder's
            return encoding

        return encode

    def open_decoder(self, batch: int) -> Search:
        from gla.model.beam_search import beam_search

        model = self.model
        return partial(beam_search, self._decoder, model.vocabulary, options=model.options)

    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        return partial(self.open_decoder(len(features)), *self._tensors(features, mask))

    @cached_property
    def _decoder(self) -> Any:
        start_torch(self.settings)
        if self.precision == "fp16":
            return copy.deepcopy(self.model.decoder).half().to(self.settings.device)
        return self.model.decoder

    def _tensors(self, features: np.ndarray, mask: np.ndarray) -> tuple[Any, Any]:
        weight = self._decoder.output.weight
        return weight.new_tensor(features), weight.new_tensor(mask).bool()


class CudaGraph(Eager):
    """A whole search of a fixed length, captured once."""

    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        from gla.model.beam_search import hypotheses_of, run_beams

        torch, model = start_torch(self.settings), self.model
        inputs = self._tensors(features, mask)
        run = partial(run_beams, self._decoder, model.vocabulary, *inputs, model.options)
        run()  # cuBLAS must have started before a capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            beams = run()

        def replay(inputs_kept_alive: object) -> Beams:
            graph.replay()
            return hypotheses_of(beams, model.vocabulary, model.options)

        return partial(replay, run)
