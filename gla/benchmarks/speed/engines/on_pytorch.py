"""The reference itself, with PyTorch's own ways to make it fast."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from gla.benchmarks.speed.engines.base import Beams, Encode, Engine, Search, start_torch
from gla.benchmarks.speed.engines.torch_modules import at_its_fastest
from gla.model.beam_search import beam_search, hypotheses_of, run_beams


class Eager(Engine):
    def open_encoder(self, batch: int) -> Encode:
        encoder = at_its_fastest(self._model.encoder).to(self._decoder.output.weight)

        @torch.inference_mode()
        def encode(pixels: np.ndarray) -> Any:
            encoding = encoder(torch.from_numpy(pixels).to(self.settings.device))
            if self.settings.needs_gpu:
                torch.cuda.synchronize()  # or its time would count as the decoder's
            return encoding

        return encode

    def open_decoder(self, batch: int) -> Search:
        return partial(beam_search, self._decoder, self.work.vocabulary, options=self.work.options)

    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        return partial(self.open_decoder(len(features)), *self._tensors(features, mask))

    @cached_property
    def _model(self) -> Any:
        start_torch(self.settings)
        return self.work.load_model()

    @cached_property
    def _decoder(self) -> Any:
        if self.precision == "fp16":
            return copy.deepcopy(self._model.decoder).half().to(self.settings.device)
        return self._model.decoder

    def _tensors(self, features: np.ndarray, mask: np.ndarray) -> tuple[Any, Any]:
        weight = self._decoder.output.weight
        return weight.new_tensor(features), weight.new_tensor(mask).bool()


class CudaGraph(Eager):
    """A whole search of a fixed length, captured once."""

    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        vocabulary, options = self.work.vocabulary, self.work.options
        run = partial(run_beams, self._decoder, vocabulary, *self._tensors(features, mask), options)
        run()  # cuBLAS must have started before a capture
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            beams = run()

        def replay(inputs_kept_alive: object) -> Beams:
            graph.replay()
            return hypotheses_of(beams, vocabulary, options)

        return partial(replay, run)
