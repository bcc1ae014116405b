"""gla-bench throughput"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.speed.engines.models import ExportedModel, search_of
from gla.benchmarks.speed.engines.table import bundle_engines, model_engines
from gla.bundle.reader import open_bundle
from gla.cli.bench_output import CHECKPOINT_HEADINGS, checkpoint_options
from gla.cli.bench_speed import SPEED_HEADINGS, SpeedRun, batch_option, speed_options
from gla.cli.common import PATH, Command
from gla.cli.import_options import pop_model_options
from gla.cli.training_options import refuse_given
from gla.errors import needing_extra


@click.command(
    cls=Command,
    headings={"--photos": "Workload", **SPEED_HEADINGS, **CHECKPOINT_HEADINGS},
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
    "--large-photos",
    type=PATH,
    metavar="DIR",
    help="Also compare gla's rate on this folder, such as a camera's JPEGs, with that on --photos.",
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
@checkpoint_options(required=False)
def throughput(
    folders: tuple[Path, ...],
    photos: Path,
    large_photos: Path | None,
    checkpoint: str | None,
    libgla: Path | None,
    batches: tuple[int, ...],
    sample: int,
    repeats: int,
    **options: Any,
) -> None:
    """Time captioning of photo files, in gla and in other runtimes.

    Give one bundle, or several of one model, such as its fp32 and int8 exports. Without
    --checkpoint, only gla is timed.
    """
    from gla.benchmarks.sample import first_readable, shuffled_photos
    from gla.benchmarks.speed.throughput import ThroughputBenchmark, whole_batches

    model_options, run = pop_model_options(options), SpeedRun(**options)
    if not checkpoint:
        refuse_given(["old_file", "prepare", *model_options], "needs --checkpoint")
    settings, bundles = run.settings, [open_bundle(folder) for folder in folders]
    manifest, search = bundles[0].manifest, asdict(search_of(bundles))
    result = run.describe(
        "throughput", shape=asdict(manifest.decoder), search=search, seeded=manifest.untrained
    )
    batches = batches or ((1, 8, 32) if settings.needs_gpu else (1, 8))
    found, most = shuffled_photos(photos), max(whole_batches(sample, batch) for batch in batches)
    chosen = first_readable(found, most, manifest.image_size)
    benchmark = ThroughputBenchmark(
        settings=settings, photos=chosen, sample=sample, repeats=repeats
    )
    if large_photos:
        large = shuffled_photos(large_photos)
        benchmark.large_photos = first_readable(large, sample, manifest.image_size)
    known = [engine for bundle in bundles for engine in bundle_engines(bundle, libgla, settings)]
    if checkpoint:
        with needing_extra("bench", "the reference"):
            model = ExportedModel.behind(bundles, checkpoint, found, **model_options)
            benchmark.expected = [model.reference_caption(photo) for photo in chosen]
            benchmark.encoder_operations = model.encoder_operations()
        known = model_engines("throughput", model, settings) + known
    run.run(result | {"photos": len(chosen)}, known, batches, benchmark.measure)
