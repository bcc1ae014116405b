"""The decoder alone, from features to hypotheses on the host, beside PyTorch."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from gla.benchmarks.engines import FEATURE_ROWS, OPTIONS, Contest
from gla.benchmarks.timing import time_in_turns
from gla.export.decoder_parity import ReferenceDecoder, first_parting
from gla.export.limits import LIMITS
from gla.runtime.protocols import DecoderBackend

# Lets the last engine's threads stop spinning. A GPU gets none: it would lower its clocks.
CPU_PAUSE_SECONDS = 0.05


def measure(contest: Contest, batches: Sequence[int], repeats: int) -> Iterator[dict[str, Any]]:
    """One row for each batch size and engine."""
    bandwidth = _read_bandwidth(contest.device)
    for batch in batches:
        shape = (batch, FEATURE_ROWS, contest.config.feature_width)
        features = np.random.default_rng(batch).standard_normal(shape, np.float32)
        mask = np.ones(shape[:2], bool)
        expected = contest.reference.search(features, mask, OPTIONS)
        calls = [engine.stage(features, mask) for engine in contest.engines]
        results = [call() for call in calls]  # which also warms them up
        timings = time_in_turns(calls, repeats, 0 if contest.gpu else CPU_PAUSE_SECONDS)

        for engine, timing, found in zip(contest.engines, timings, results, strict=True):
            differing = [i for i in range(batch) if found[i][0].tokens != expected[i][0].tokens]
            row = {
                "engine": engine.name,
                "precision": engine.precision,
                "batch": batch,
                **asdict(timing),
                "speedup": timings[0].median_ms / timing.median_ms,
                "same_captions": batch - len(differing),
            }
            if fused := engine.fused:
                gaps = [
                    _gap(contest.reference, fused, features[i, None], mask[i, None])
                    for i in differing
                ]
                row |= {
                    "backend": fused.name,
                    "near_ties": sum(gap <= LIMITS[engine.precision].near_tie for gap in gaps),
                    "read_ms": 1000 * OPTIONS.max_length * engine.step_bytes / bandwidth,
                }
            yield row


def _gap(
    reference: ReferenceDecoder, decoder: DecoderBackend, features: np.ndarray, mask: np.ndarray
) -> float:
    expected, found = (partial(side.search, features, mask) for side in (reference, decoder))
    return first_parting(expected, found, partial(reference.score, features, mask), OPTIONS)[1]


def _read_bandwidth(device: str) -> float:
    """Bytes a second, at best, in summing a tensor that is far larger than the caches."""
    values = torch.ones(1 << (27 if device == "cpu" else 29), device=device)
    (timing,) = time_in_turns([lambda: values.sum().item()], 7, 0)
    return 1000 * values.nbytes / timing.min_ms
