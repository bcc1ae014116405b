"""gla-bench throughput"""

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.speed.timing import CPU_PAUSE_SECONDS
from gla.bundle.reader import open_bundle
from gla.cli.bench_output import about_run
from gla.cli.bench_speed import SpeedRun, batch_option, speed_options
from gla.cli.common import PATH, Command
from gla.core.search import SearchOptions
from gla.errors import needing_extra
from gla.kernels.cuda.gpu import Gpu


@click.command(cls=Command)
@click.argument("folders", nargs=-1, required=True, type=PATH, metavar="BUNDLE...")
@click.option("--photos", type=PATH, required=True, metavar="DIR", help="Photos to sample from.")
@click.option(
    "--checkpoint", metavar="DIR|default", help="The bundles' model; it brings the baselines."
)
@click.option(
    "--libgla",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also time this build of the C library.",
)
@batch_option("1 and 8, and 32 on a GPU")
@click.option(
    "--sample",
    type=click.IntRange(1, 100_000),
    default=16,
    help="Photos in a pass, rounded up to whole batches.",
)
@click.option("--repeats", type=click.IntRange(1), default=3, help="Timed passes of each row.")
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
    """Time photo files to captions, for one or more bundles of a model."""
    from gla.benchmarks.sample import first_readable, shuffled_photos
    from gla.benchmarks.source import Source
    from gla.benchmarks.speed.entrants import entrants_of
    from gla.benchmarks.speed.throughput import Throughput, whole_batches
    from gla.zoo.bundles import checkpoint_folder

    run = SpeedRun(**options)
    if not checkpoint and (run.old_file or run.prepare):
        raise click.UsageError("--compare and --prepare need the baselines; give --checkpoint")
    settings, bundles = run.settings, [open_bundle(folder) for folder in folders]
    manifest = bundles[0].manifest
    work = {"shape": asdict(manifest.decoder), "search": asdict(SearchOptions())}
    run.check_work(benchmark="throughput", **work)
    with contextlib.ExitStack() as stack:
        gpu = None
        if settings.needs_gpu:
            gpu = stack.enter_context(contextlib.closing(Gpu(settings.gpu_index)))
        about = about_run("throughput", settings.thread_count, gpu)

    batches = batches or ((1, 8, 32) if settings.needs_gpu else (1, 8))
    source = Source(checkpoint_folder(checkpoint), bundles) if checkpoint else None
    found = shuffled_photos(photos)
    entrants = entrants_of(bundles, source, found, libgla, settings, run.selection)
    most = max(whole_batches(sample, batch) for batch in batches)
    chosen = first_readable(found, most, manifest.image_size)
    with needing_extra("bench", "the reference"):
        expected = [source.reference_caption(photo) for photo in chosen] if source else None

    race = Throughput(entrants, chosen, expected, 0 if settings.needs_gpu else CPU_PAUSE_SECONDS)
    prepared = {batch: race.prepare(batch) for batch in batches}
    if run.prepare:
        run.finish_preparing(race.not_run)
        return
    rows = [row for size in batches for row in race.measure(prepared[size], size, sample, repeats)]
    run.finish(about | work | {"photos": len(chosen), "rows": rows, "not_run": race.not_run})
