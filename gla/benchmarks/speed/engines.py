"""The decoders that a benchmark compares, all running one seeded model on one device."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from typing import TypeAlias, cast

import numpy as np
import torch

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.baselines.runtimes import BUILT_BASELINES, RUNTIMES, Built, decoder_graphs
from gla.benchmarks.speed.roofline import WEIGHT_BYTES, weights_of
from gla.benchmarks.speed.selection import EAGER, Selection, noting_failure
from gla.core.files import key_of
from gla.core.folded import DecoderShape
from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import GlaError
from gla.export.fold import fold, shape_of
from gla.kernels.arrays import Features
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.kernels.cuda.gpu import DeviceArray, Gpu
from gla.model.beam_search import beam_search, hypotheses_of, run_beams
from gla.model.decoder import AttentionDecoder, DecoderConfig, Rows
from gla.parity.decoder import ReferenceDecoder
from gla.runtime.protocols import DecoderBackend
from gla.runtime.settings import Settings

FEATURE_ROWS = 11
# Forbidding the end gives every engine exactly 16 steps of work.
OPTIONS = SearchOptions(beam_size=3, min_length=16, max_length=16, n_best=1)
FUSED = "gla-fused"
CPU_ENGINES = ((EAGER, "fp32"), *BUILT_BASELINES, *((FUSED, p) for p in WEIGHT_BYTES))
# On a GPU an int8 bundle's decoder is the fp16 one.
GPU_ENGINES = ((EAGER, "fp16"), ("torch-cuda-graph", "fp16"), (FUSED, "fp32"), (FUSED, "fp16"))
_CALIBRATION_SEEDS = range(1000, 1004)  # no timed input has one of these

Search: TypeAlias = Callable[[], list[list[Hypothesis]]]


@dataclass(frozen=True)
class Engine:
    name: str
    precision: str
    # Puts features where an encoder would leave them, and returns the call to time.
    stage: Callable[[np.ndarray, np.ndarray], Search]
    fused: DecoderBackend | None = None
    step_bytes: int = 0  # of the weights that a fused step reads
    backend: str = ""
    prepare: Callable[[int], object] = lambda batch: None  # fills the cache for a batch size


def seeded_model(config: DecoderConfig) -> tuple[AttentionDecoder, Vocabulary]:
    """Weights that fp16 holds exactly, so that all engines run one model, with clear winners."""
    torch.manual_seed(0)
    decoder = AttentionDecoder(config).eval()
    with torch.no_grad():
        decoder.output.weight *= 30
    return decoder.half().float(), Vocabulary.with_specials(map(str, range(config.words - 3)))


def config_of(shape: DecoderShape) -> DecoderConfig:
    widths = shape.feature_width, shape.embedding_width, shape.hidden_width, shape.attention_width
    attends_to = cast(Rows, shape.attends_to)
    return DecoderConfig(shape.words, *widths, shape.context_width or None, attends_to)


class Contest:
    """Captions are compared with the fp32 reference's."""

    def __init__(
        self,
        config: DecoderConfig,
        settings: Settings,
        selection: Selection = Selection(),  # noqa: B008 (it is frozen)
        rows: int = FEATURE_ROWS,
    ) -> None:
        self.config, self.shape, self.device = config, shape_of(config, rows), settings.device
        chosen = selection.among(GPU_ENGINES if settings.needs_gpu else CPU_ENGINES)
        self.gpu = Gpu(settings.gpu_index) if settings.needs_gpu else None
        if self.gpu:
            if not torch.cuda.is_available():
                raise GlaError("this PyTorch cannot use the GPU, so there is no baseline")
            torch.cuda.set_device(self.gpu.index)
        self._threads = settings.thread_count
        torch.set_num_threads(self._threads)
        decoder, self._vocabulary = seeded_model(config)
        self.reference = ReferenceDecoder(decoder.to(self.device), self._vocabulary)
        self.not_run: list[Row] = []
        self.engines: list[Engine] = []
        for name, precision in chosen:
            with self.noting_failure(name, precision, None):
                self.engines.append(self._engine(decoder, name, precision))

    def inputs(self, batch: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (batch, self.shape.features, self.shape.feature_width)
        features = np.random.default_rng(seed).standard_normal(shape, np.float32)
        return features, np.ones(shape[:2], bool)

    def noting_failure(
        self, engine: str, precision: str, batch: int | None
    ) -> AbstractContextManager[None]:
        return noting_failure(self.not_run, engine=engine, precision=precision, batch=batch)

    def _engine(self, decoder: AttentionDecoder, name: str, precision: str) -> Engine:
        if name == FUSED:
            return self._fused(decoder, precision)
        if name in RUNTIMES:
            return self._built(decoder, name, precision)
        stage = self._stage_eager if name == EAGER else self._stage_graph
        decoder = copy.deepcopy(decoder).half() if precision == "fp16" else decoder
        backend = "torch-cuda" if self.gpu else "torch-cpu"
        return Engine(name, precision, partial(stage, decoder), backend=backend)

    def _fused(self, decoder: AttentionDecoder, precision: str) -> Engine:
        model = self.shape, fold(decoder, precision), precision, self._vocabulary
        gpu, threads = self.gpu, self._threads
        fused = FusedCudaDecoder(*model, gpu) if gpu else FusedCpuDecoder(*model, threads)

        def stage(features: np.ndarray, mask: np.ndarray) -> Search:
            return partial(fused.search, self._on_device(features), mask, OPTIONS)

        step_bytes = weights_of(self.shape)[1] * WEIGHT_BYTES[precision]
        return Engine(FUSED, precision, stage, fused, step_bytes, fused.name)

    def _built(self, decoder: AttentionDecoder, name: str, precision: str) -> Engine:
        # The bias is drawn last, so it changes with anything that changes the seeded weights.
        key = key_of(asdict(self.shape), decoder.output.bias.tolist())
        graphs = decoder_graphs(
            lambda: decoder,
            self._vocabulary,
            self.shape.features,
            key,
            lambda: [self.inputs(1, seed) for seed in _CALIBRATION_SEEDS],
            key_of(list(_CALIBRATION_SEEDS)),
        )

        def build(batch: int) -> Built:
            return Built.of(graphs, name, precision, batch, self._threads)

        def stage(features: np.ndarray, mask: np.ndarray) -> Search:
            loop = build(len(features)).decoder(self._vocabulary, self.shape.hidden_width)
            return partial(loop.search, features, mask, OPTIONS)

        return Engine(name, precision, stage, backend=RUNTIMES[name].BACKEND, prepare=build)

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
