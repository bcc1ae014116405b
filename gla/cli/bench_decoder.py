"""gla-bench decoder"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.speed.engines.table import model_engines
from gla.bundle.reader import open_bundle
from gla.cli.bench_speed import SPEED_HEADINGS, SpeedRun, batch_option, speed_options
from gla.cli.common import PATH, Command
from gla.errors import needing_extra


@click.command(
    cls=Command,
    headings={"--bundle": "Workload", **SPEED_HEADINGS},
    examples=["gla-bench decoder --batch 1 --threads 2 --json result.json"],
)
@click.option(
    "--bundle",
    type=PATH,
    metavar="DIR",
    help="Use the layer sizes of this bundle's decoder, and not the paper's.",
)
@batch_option("Time", "1, 8 and 32, and 256 on a GPU")
@click.option(
    "--repeats",
    type=click.IntRange(1),
    default=9,
    help="How many times to time each engine at each batch size.",
)
@speed_options
def decoder(bundle: Path | None, batches: tuple[int, ...], repeats: int, **options: Any) -> None:
    """Time the decoder alone, in gla and in other runtimes.

    Each runs a beam search of width 3 for exactly 16 steps, with the same random weights. gla is
    also set against the roofline: the least time that this machine's measured memory bandwidth and
    arithmetic rate allow.
    """
    run = SpeedRun(**options)
    shape = open_bundle(bundle).manifest.decoder if bundle else None
    with needing_extra("bench", "benchmarking"):
        from gla.benchmarks.speed import decoder as benchmark
        from gla.model.decoder import PAPER_SHAPE

    config = benchmark.config_of(shape) if shape else PAPER_SHAPE
    search, settings = asdict(benchmark.OPTIONS), run.settings
    result = run.describe("decoder", shape=asdict(config), search=search, seeded=True)
    model = benchmark.SeededModel.of(config, shape.features if shape else benchmark.FEATURE_ROWS)
    engines = model_engines("decoder", model, settings)
    batches = batches or ((1, 8, 32, 256) if settings.needs_gpu else (1, 8, 32))
    run.run(result, engines, batches, benchmark.DecoderBenchmark(model, settings, repeats).measure)
