"""gla-bench decoder"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.speed.engines.table import model_engines
from gla.bundle.reader import open_bundle
from gla.cli.bench_speed import SpeedRun, batch_option, speed_options
from gla.cli.common import PATH, Command
from gla.errors import needing_extra


@click.command(cls=Command)
@click.option("--bundle", type=PATH, metavar="DIR", help="Take this bundle's shape.")
@batch_option("1, 8 and 32, and 256 on a GPU")
@click.option("--repeats", type=click.IntRange(1), default=9, help="Timed runs of each row.")
@speed_options
def decoder(bundle: Path | None, batches: tuple[int, ...], repeats: int, **options: Any) -> None:
    """Time the decoder alone, at the paper's shape or a bundle's: beam 3, exactly 16 steps."""
    run = SpeedRun(**options)
    shape = open_bundle(bundle).manifest.decoder if bundle else None
    with needing_extra("bench", "benchmarking"):
        from gla.benchmarks.speed import decoder as benchmark
        from gla.model.decoder import PAPER_SHAPE

    config = benchmark.config_of(shape) if shape else PAPER_SHAPE
    search, settings = asdict(benchmark.OPTIONS), run.settings
    result = run.describe("decoder", shape=asdict(config), search=search, seeded=True)
    model = benchmark.SeededModel.of(config, shape.features if shape else benchmark.FEATURE_ROWS)
    engines = run.choose(model_engines("decoder", model, settings))
    batches = batches or ((1, 8, 32, 256) if settings.needs_gpu else (1, 8, 32))
    run.run(result, engines, batches, benchmark.DecoderBenchmark(model, settings, repeats).measure)
