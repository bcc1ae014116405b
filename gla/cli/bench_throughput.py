"""gla-bench throughput"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.speed.engines.models import CheckpointModel, search_of
from gla.benchmarks.speed.engines.table import bundle_engines, model_engines
from gla.bundle.reader import open_bundle
from gla.cli.bench_speed import SPEED_HEADINGS, SpeedRun, batch_option, speed_options
from gla.cli.common import PATH, Command
from gla.errors import needing_extra


@click.command(
    cls=Command,
    headings={"--photos": "Workload", **SPEED_HEADINGS},
    examples=[
        "gla-bench throughput bundle --photos photos/ --checkpoint default --html speed.html"
    ],
)
@click.argument("folders", nargs=-1, required=True, type=PATH, metavar="BUNDLE...")
@click.option(
    "--photos",
    type=PATH,
    required=True,
    metavar="DIR",
    help="The folder from which --sample photos are taken.",
)
@click.option(
    "--checkpoint",
    metavar="DIR|MODEL",
    help="The PyTorch model that the bundles were exported from: a checkpoint folder, a "
    "shipped model's name, or 'default'. Without it, only gla is timed.",
)
@click.option(
    "--libgla",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also time this build of the C library, libgla.so.",
)
@batch_option("Time", "1 and 8, and 32 on a GPU")
@click.option(
    "--sample",
    type=click.IntRange(1, 100_000),
    default=16,
    help="How many photos an engine captions in one timed pass, rounded up to whole batches.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1),
    default=3,
    help="How many passes to time for each engine at each batch size.",
)
@speed_options
def throughput(
    folders: tuple[Path, ...],
    photos: Path,
    checkpoint: str | None,
    libgla: Path | None,
    batches: tuple[int, ...],
    sample: int,
    repeats: int,
    **options: Any,
) -> None:
    """Time captioning of photo files, in gla and in other runtimes.

    Give one bundle, or several of one model, such as its fp32 and int8 exports.
    """
    from gla.benchmarks.sample import first_readable, shuffled_photos
    from gla.benchmarks.speed.throughput import ThroughputBenchmark, whole_batches
    from gla.zoo.choosing import checkpoint_for

    run = SpeedRun(**options)
    if not checkpoint and (run.old_file or run.prepare):
        raise click.UsageError("--compare and --prepare need the baselines; give --checkpoint")
    settings, bundles = run.settings, [open_bundle(folder) for folder in folders]
    manifest, search = bundles[0].manifest, asdict(search_of(bundles))
    result = run.describe(
        "throughput", shape=asdict(manifest.decoder), search=search, seeded=manifest.untrained
    )
    found, model = shuffled_photos(photos), None
    known = [engine for bundle in bundles for engine in bundle_engines(bundle, libgla, settings)]
    if checkpoint:
        model = CheckpointModel.behind(bundles, checkpoint_for(checkpoint, bundles[0]), found)
        known = model_engines("throughput", model, settings) + known
    engines = run.choose(known)

    batches = batches or ((1, 8, 32) if settings.needs_gpu else (1, 8))
    most = max(whole_batches(sample, batch) for batch in batches)
    chosen = first_readable(found, most, manifest.image_size)
    benchmark = ThroughputBenchmark(settings, chosen, sample, repeats)
    if model:
        with needing_extra("bench", "the reference"):
            benchmark.expected = [model.reference_caption(photo) for photo in chosen]
            benchmark.encoder_operations = model.encoder_operations()
    run.run(result | {"photos": len(chosen)}, engines, batches, benchmark.measure)
