"""The decoder alone, from features to hypotheses on the host, beside the baselines."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.agreement import agreement
from gla.benchmarks.speed.engines import OPTIONS, Contest, Engine, Search
from gla.benchmarks.speed.ratios import add_ratios
from gla.benchmarks.speed.roofline import Machine, floor_of
from gla.benchmarks.speed.timing import CPU_PAUSE_SECONDS, time_in_turns
from gla.core.search import Hypothesis
from gla.parity.decoder import ReferenceDecoder, first_parting
from gla.parity.limits import LIMITS
from gla.runtime.protocols import DecoderBackend


def prepare(contest: Contest, batches: Sequence[int]) -> None:
    for batch in batches:
        for engine in contest.engines:
            with contest.noting_failure(engine.name, engine.precision, batch):
                engine.prepare(batch)


def measure(contest: Contest, batches: Sequence[int], repeats: int) -> Iterator[dict[str, Any]]:
    """One row for each batch size and engine. Those that fail go to `contest.not_run`."""
    machine = Machine(contest.device)
    for batch in batches:
        features, mask = contest.inputs(batch, seed=batch)
        expected = _best(contest.reference.search(features, mask, OPTIONS))
        ready: list[tuple[Engine, Search, list[tuple[int, ...]]]] = []
        for engine in contest.engines:
            with contest.noting_failure(engine.name, engine.precision, batch):
                call = engine.stage(features, mask)
                ready.append((engine, call, _best(call())))  # which also warms it up
        pause = 0 if contest.gpu else CPU_PAUSE_SECONDS
        timings = time_in_turns([call for _, call, _ in ready], repeats, pause)

        rows = []
        for (engine, _, found), timing in zip(ready, timings, strict=True):
            row = {
                "engine": engine.name,
                "precision": engine.precision,
                "batch": batch,
                "backend": engine.backend,
                **timing.fields(),
                **agreement(expected, found),
            }
            if fused := engine.fused:
                gaps = [
                    _gap(contest.reference, fused, features[i, None], mask[i, None])
                    for i in range(batch)
                    if found[i] != expected[i]
                ]
                row["near_ties"] = sum(gap <= LIMITS[engine.precision].near_tie for gap in gaps)
                row |= _floor(contest, machine, engine, batch, timing.median_ms)
            rows.append(row)
        add_ratios(rows)
        yield from rows


def _best(beams: list[list[Hypothesis]]) -> list[tuple[int, ...]]:
    return [beam[0].tokens if beam else () for beam in beams]


def _floor(contest: Contest, machine: Machine, engine: Engine, batch: int, time_ms: float) -> Row:
    with contest.noting_failure("floor", engine.precision, batch):
        rates = machine.bandwidth(engine.step_bytes), machine.arithmetic(engine.precision)
        floor = floor_of(contest.shape, engine.precision, batch, OPTIONS, *rates)
        return floor | {"times_floor": time_ms / floor["floor_ms"]}
    return {}


def _gap(
    reference: ReferenceDecoder, decoder: DecoderBackend, features: np.ndarray, mask: np.ndarray
) -> float:
    expected, found = (partial(side.search, features, mask) for side in (reference, decoder))
    return first_parting(expected, found, partial(reference.score, features, mask), OPTIONS)[1]
