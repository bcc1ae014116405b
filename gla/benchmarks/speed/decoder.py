"""The decoder alone, from features to hypotheses on the host, beside the baselines."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cache, partial
from timeit import timeit
from types import SimpleNamespace
from typing import cast

import numpy as np
import torch

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Beams, Engine, Workload, best_captions, start_torch
from gla.benchmarks.speed.engines.table import baselines
from gla.benchmarks.speed.engines.torch_modules import decoder_graphs
from gla.benchmarks.speed.ratios import agreement
from gla.benchmarks.speed.roofline import measured_roofline
from gla.benchmarks.speed.timing import Benchmark, timing_of
from gla.core.files import key_of
from gla.core.folded import DecoderShape
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.export.fold import fold, shape_of
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.kernels.cuda.gpu import DeviceArray, Gpu
from gla.model.decoder import PAPER_SHAPE, AttentionDecoder, DecoderConfig, Rows
from gla.parity.decoder import ReferenceDecoder
from gla.runtime.settings import Settings

FEATURE_ROWS = 11
# Forbidding the end gives every engine exactly 16 steps of work.
OPTIONS = SearchOptions(beam_size=3, min_length=16, max_length=16, n_best=1)
_CALIBRATION_SEEDS = (1000, 1001, 1002, 1003)  # no timed input has one of these


def seeded_model(config: DecoderConfig) -> tuple[AttentionDecoder, Vocabulary]:
    """Weights that fp16 holds exactly, so that all engines run one model, with clear winners."""
    torch.manual_seed(0)
    decoder = AttentionDecoder(config).eval()
    with torch.no_grad():
        decoder.output.weight *= 30
    return decoder.half().float(), Vocabulary.with_specials(map(str, range(config.words - 3)))


def seeded_features(shape: DecoderShape, batch: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    axes = (batch, shape.features, shape.feature_width)
    return np.random.default_rng(seed).standard_normal(axes, np.float32), np.ones(axes[:2], bool)


class FusedDecoder(Engine):
    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        weights = fold(self.work.load_model().decoder, self.precision)
        model = self.work.shape, weights, self.precision, self.work.vocabulary
        if not self.settings.needs_gpu:
            on_cpu = FusedCpuDecoder(*model, self.settings.thread_count)
            self.backend = on_cpu.name
            return partial(on_cpu.search, features, mask, OPTIONS)
        self.backend, gpu = FusedCudaDecoder.name, Gpu(self.settings.gpu_index)
        with gpu.current():
            address = gpu.new_pool().allocate(features.nbytes, features)
        on_device = DeviceArray(gpu, address, features.shape)
        return partial(FusedCudaDecoder(*model, gpu).search, on_device, mask, OPTIONS)


def decoder_benchmark(shape: DecoderShape | None, settings: Settings, repeats: int) -> Benchmark:
    """With no shape, it is the paper's."""
    start_torch(settings)
    shape = shape or shape_of(PAPER_SHAPE, FEATURE_ROWS)
    widths = shape.feature_width, shape.embedding_width, shape.hidden_width, shape.attention_width
    attends_to = cast(Rows, shape.attends_to)
    config = DecoderConfig(shape.words, *widths, shape.context_width or None, attends_to)
    (decoder, vocabulary), features = seeded_model(config), partial(seeded_features, shape)
    load = partial(SimpleNamespace, decoder=decoder)
    work = Workload(shape=shape, vocabulary=vocabulary, options=OPTIONS, load_model=load)
    reference = ReferenceDecoder(copy.deepcopy(decoder).to(settings.device), vocabulary)

    @cache
    def expected(batch: int) -> list[str]:
        return best_captions(reference.search(*features(batch, batch), OPTIONS), vocabulary)

    def trial(engine: Engine, batch: int) -> Iterator[Row]:
        call, times = engine.decoder_call(*features(batch, batch)), []
        yield agreement(expected(batch), best_captions(call(), vocabulary))  # which warms it up
        for _ in range(repeats):
            times.append(1000 * timeit(call, number=1))
            yield (timing := timing_of(times))
        if isinstance(engine, FusedDecoder):
            row = measured_roofline(shape, engine.precision, batch, OPTIONS, settings)
            times_floor = timing["median_ms"] / row["floor_ms"]
            yield row | {"times_floor": times_floor, "backend": engine.backend}

    precisions = ("fp32", "fp16") if settings.needs_gpu else ("fp32", "fp16", "int8")
    ours = [FusedDecoder("gla-fused", precision, settings, work) for precision in precisions]
    typical = [features(1, seed) for seed in _CALIBRATION_SEEDS]
    return Benchmark(
        facts={"shape": asdict(config), "search": asdict(OPTIONS), "seeded": True},
        engines=[*baselines("decoder", work, settings), *ours],
        graphs=decoder_graphs(decoder, work, typical.copy, key_of(_CALIBRATION_SEEDS)),
        trial=trial,
    )
