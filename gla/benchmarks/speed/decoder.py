"""The decoder alone, from features to hypotheses on the host, beside the baselines."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np
import torch

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine, ModelEngine, best_tokens
from gla.benchmarks.speed.engines.graph import Arrays
from gla.benchmarks.speed.engines.models import Model
from gla.benchmarks.speed.engines.on_gla import FusedDecoder
from gla.benchmarks.speed.engines.on_pytorch import start_torch
from gla.benchmarks.speed.failures import noting_failure
from gla.benchmarks.speed.ratios import agreement
from gla.benchmarks.speed.roofline import measured_roofline
from gla.benchmarks.speed.timing import pause_for, time_in_turns
from gla.core.files import key_of
from gla.core.folded import DecoderShape
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.export.fold import shape_of
from gla.model.decoder import AttentionDecoder, DecoderConfig, Rows
from gla.parity.decoder import ReferenceDecoder, first_parting
from gla.parity.limits import LIMITS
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


def config_of(shape: DecoderShape) -> DecoderConfig:
    widths = shape.feature_width, shape.embedding_width, shape.hidden_width, shape.attention_width
    attends_to = cast(Rows, shape.attends_to)
    return DecoderConfig(shape.words, *widths, shape.context_width or None, attends_to)


@dataclass(kw_only=True)
class SeededModel(Model):
    module: AttentionDecoder
    calibration_key = key_of(_CALIBRATION_SEEDS)

    @classmethod
    def of(cls, config: DecoderConfig, rows: int) -> Self:
        (decoder, vocabulary), shape = seeded_model(config), shape_of(config, rows)
        return cls(shape=shape, vocabulary=vocabulary, options=OPTIONS, module=decoder)

    @property
    def decoder(self) -> AttentionDecoder:
        return self.module

    @property
    def calibration_features(self) -> list[Arrays]:
        return [self.features(1, seed) for seed in _CALIBRATION_SEEDS]

    def features(self, batch: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (batch, self.shape.features, self.shape.feature_width)
        features = np.random.default_rng(seed).standard_normal(shape, np.float32)
        return features, np.ones(shape[:2], bool)


class DecoderBenchmark:
    def __init__(self, model: SeededModel, settings: Settings, repeats: int) -> None:
        start_torch(settings)
        decoder = model.decoder
        if settings.needs_gpu:
            decoder = copy.deepcopy(decoder).to(settings.device)
        self._reference = ReferenceDecoder(decoder, model.vocabulary)
        self._model, self._settings, self._repeats = model, settings, repeats

    def measure(self, engines: Sequence[Engine], batch: int, not_run: list[Row]) -> list[Row]:
        photos, shape = self._model.features(batch, seed=batch), self._model.shape
        expected = best_tokens(self._reference.search(*photos, OPTIONS))
        ready = []
        for engine in cast(Sequence[ModelEngine], engines):
            with noting_failure(not_run, engine.fields(batch)):
                call = engine.decoder_call(*photos)
                ready.append((engine, call, best_tokens(call())))  # which also warms it up
        calls = [call for _, call, _ in ready]
        timings = time_in_turns(calls, self._repeats, pause_for(self._settings))

        rows = []
        for (engine, _, found), timing in zip(ready, timings, strict=True):
            row: Row = {**engine.fields(batch), "backend": engine.backend}
            row |= timing | agreement(expected, found)
            rows.append(row)
            if isinstance(engine, FusedDecoder):
                differing = [i for i in range(batch) if found[i] != expected[i]]
                row["near_ties"] = sum(
                    self._is_near_tie(engine, *(part[i, None] for part in photos))
                    for i in differing
                )
                with noting_failure(not_run, engine.fields(batch) | {"engine": "roofline"}):
                    row |= measured_roofline(
                        shape, engine.precision, batch, OPTIONS, self._settings
                    )
                    row["times_floor"] = timing["median_ms"] / row["floor_ms"]
        return rows

    def _is_near_tie(self, engine: FusedDecoder, features: np.ndarray, mask: np.ndarray) -> bool:
        sides = self._reference, engine.decoder
        expected, found = (partial(side.search, features, mask) for side in sides)
        score = partial(self._reference.score, features, mask)
        gap = first_parting(expected, found, score, OPTIONS)[1]
        return gap <= LIMITS[engine.precision].near_tie
