"""The decoders that a benchmark compares, all running one seeded model on one device."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import torch

from gla.errors import GlaError
from gla.export.decoder_parity import ReferenceDecoder
from gla.export.fold import fold, shape_of
from gla.folded import MATRIX_TYPES
from gla.kernels.arrays import Features
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.kernels.cuda.gpu import DeviceArray, Gpu
from gla.model.beam_search import beam_search, hypotheses_of, run_beams
from gla.model.decoder import AttentionDecoder, DecoderConfig
from gla.runtime.protocols import DecoderBackend
from gla.runtime.settings import Settings
from gla.search import Hypothesis, SearchOptions
from gla.vocabulary import Vocabulary

FEATURE_ROWS = 11
# Forbidding the end gives every engine exactly 16 steps of work.
OPTIONS = SearchOptions(beam_size=3, min_length=16, max_length=16, n_best=1)

Search: TypeAlias = Callable[[], list[list[Hypothesis]]]


@dataclass(frozen=True)
class Engine:
    name: str
    precision: str
    # Puts features where an encoder would leave them, and returns the call to time.
    stage: Callable[[np.ndarray, np.ndarray], Search]
    fused: DecoderBackend | None = None
    step_bytes: int = 0  # of the weights that a fused step reads


def seeded_model(config: DecoderConfig) -> tuple[AttentionDecoder, Vocabulary]:
    """Weights that fp16 holds exactly, so that all engines run one model, with clear winners."""
    torch.manual_seed(0)
    decoder = AttentionDecoder(config).eval()
    with torch.no_grad():
        decoder.output.weight *= 30
    return decoder.half().float(), Vocabulary.with_specials(map(str, range(config.words - 3)))


class Contest:
    """Speed is measured against the first of `engines`, and captions against the fp32 reference."""

    def __init__(self, config: DecoderConfig, settings: Settings) -> None:
        self.config, self.device = config, settings.device
        self.gpu = Gpu(settings.gpu_index) if settings.needs_gpu else None
        if self.gpu:
            if not torch.cuda.is_available():
                raise GlaError("this PyTorch cannot use the GPU, so there is no baseline")
            torch.cuda.set_device(self.gpu.index)
        torch.set_num_threads(settings.thread_count)
        decoder, self._vocabulary = seeded_model(config)
        ours = [
            self._fused(decoder, precision, settings.thread_count) for precision in MATRIX_TYPES
        ]
        self.reference = ReferenceDecoder(decoder.to(self.device), self._vocabulary)
        if self.gpu:
            half = copy.deepcopy(decoder).half()
            self.engines = [
                Engine("torch-eager", "fp16", partial(self._stage_eager, half)),
                Engine("torch-cuda-graph", "fp16", partial(self._stage_graph, half)),
                *ours,
            ]
        else:
            self.engines = [
                Engine("torch-eager", "fp32", partial(self._stage_eager, decoder)),
                *ours,
            ]

    def _fused(self, decoder: AttentionDecoder, precision: str, threads: int) -> Engine:
        weights = fold(decoder, precision)
        model = shape_of(self.config, FEATURE_ROWS), weights, precision, self._vocabulary
        fused = FusedCudaDecoder(*model, self.gpu) if self.gpu else FusedCpuDecoder(*model, threads)

        def stage(features: np.ndarray, mask: np.ndarray) -> Search:
            return partial(fused.search, self._on_device(features), mask, OPTIONS)

        step_bytes = weights["from_layer1"].nbytes + weights["from_layer2"].nbytes
        return Engine("gla-fused", precision, stage, fused, step_bytes)

    def _on_device(self, features: np.ndarray) -> Features:
        if not self.gpu:
            return features
        with self.gpu.current():
            address = self.gpu.new_pool().allocate(features.nbytes, features)
        return DeviceArray(self.gpu, address, features.shape)

    def _tensors(
        self, decoder: AttentionDecoder, features: np.ndarray, mask: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.tensor(features).to(decoder.output.weight), torch.tensor(mask).to(self.device)

    def _stage_eager(
        self, decoder: AttentionDecoder, features: np.ndarray, mask: np.ndarray
    ) -> Search:
        return partial(
            beam_search, decoder, self._vocabulary, *self._tensors(decoder, features, mask), OPTIONS
        )

    def _stage_graph(
        self, decoder: AttentionDecoder, features: np.ndarray, mask: np.ndarray
    ) -> Search:
        run = partial(
            run_beams, decoder, self._vocabulary, *self._tensors(decoder, features, mask), OPTIONS
        )
        run()  # cuBLAS must have started before a capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            beams = run()

        def replay(inputs_kept_alive: object) -> list[list[Hypothesis]]:
            graph.replay()
            return hypotheses_of(beams, self._vocabulary, OPTIONS)

        return partial(replay, run)
