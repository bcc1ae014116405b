"""gla-bench parity"""

import contextlib
from dataclasses import asdict
from pathlib import Path

import click

from gla.benchmarks.parity_report import parity_report, worst_first
from gla.bundle.reader import open_bundle
from gla.cli.bench_output import about_run, publish, report_options
from gla.cli.common import PATH, Command, device_option, threads_option
from gla.errors import ParityError, PhotoError, needing_extra
from gla.kernels.cuda.gpu import Gpu
from gla.runtime.settings import Settings


@click.command(cls=Command)
@click.argument("folder", type=PATH, metavar="BUNDLE")
@click.option("--checkpoint", required=True, metavar="DIR|default", help="The bundle's model.")
@click.option("--photos", type=PATH, required=True, metavar="DIR", help="The photos to check.")
@click.option("--sample", type=click.IntRange(1), show_default="all", help="Take this many photos.")
@device_option
@threads_option
@report_options
def parity(
    folder: Path,
    checkpoint: str,
    photos: Path,
    sample: int | None,
    device: str,
    threads: int | None,
    json_file: Path | None,
    html_file: Path | None,
) -> None:
    """Compare every back end with the reference, stage by stage. Exits 1 on a fault."""
    from gla.benchmarks.routes import open_routes
    from gla.benchmarks.sample import shuffled_photos
    from gla.benchmarks.source import Source
    from gla.zoo.bundles import checkpoint_folder

    settings, bundle = Settings(device, threads=threads), open_bundle(folder)
    source, precision = Source(checkpoint_folder(checkpoint), [bundle]), bundle.manifest.precision
    files = sorted(shuffled_photos(photos)[:sample])
    with contextlib.ExitStack() as stack, needing_extra("bench", "checking parity"):
        gpu = None
        if settings.needs_gpu:
            gpu = stack.enter_context(contextlib.closing(Gpu(settings.gpu_index)))
        import torch
        from tqdm import tqdm

        from gla.benchmarks.parity import BATCH, PIXEL_LIMIT, Parity
        from gla.parity.limits import LIMITS

        torch.set_num_threads(settings.thread_count)
        routes, not_run = open_routes(bundle, settings, BATCH, stack)
        check = Parity(source, routes, precision, settings.thread_count)
        with tqdm(total=len(files), unit="photo", leave=False, disable=None) as bar:
            for first in range(0, len(files), BATCH):
                check.check(batch := files[first : first + BATCH])
                bar.update(len(batch))
        about = about_run("parity", settings.thread_count, gpu)
    if len(check.unreadable) == len(files):
        cause = "{photo}: {reason}".format_map(check.unreadable[0])
        raise PhotoError(f"none of the photos can be read ({cause}); check --photos")

    rows, findings = check.finish(), worst_first(check.findings)
    result = about | {
        "limits": {"pixels": PIXEL_LIMIT, **asdict(LIMITS[precision])},
        "rows": rows,
        "findings": findings,
        "not_run": not_run,
        "unreadable": check.unreadable,
    }
    publish(parity_report(result), json_file, html_file)
    if count := sum(row["faults"] for row in rows):
        first_fault = findings[0]
        token = "" if first_fault["token"] is None else " at token {token} ({word})"
        place = f"{{photo}}{token}, on {{encoder}} + {{decoder}}: {{detail}}".format_map(
            first_fault
        )
        stage = first_fault["stage"].replace("_", "-")
        raise ParityError(f"parity failed at the {stage} stage (faults: {count}): {place}")
