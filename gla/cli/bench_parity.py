"""gla-bench parity"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.parity_report import parity_report
from gla.benchmarks.speed.engines.base import load_reference
from gla.bundle.reader import open_bundle
from gla.cli import bench_output as output
from gla.cli.common import PATH, Command, device_option, threads_option
from gla.errors import needing_extra
from gla.runtime.settings import Settings


@click.command(
    cls=Command,
    headings={"--photos": "Comparison", "--json": "Results", **output.CHECKPOINT_HEADINGS},
    examples=["gla-bench parity bundle --checkpoint default --photos photos/ --sample 50"],
)
@click.argument("folder", type=PATH, metavar="BUNDLE")
@output.photos_option
@click.option(
    "--sample",
    type=click.IntRange(1),
    show_default="all",
    help="Compare on only this many of the photos.",
)
@output.libgla_option
@device_option
@threads_option
@output.report_options
@output.checkpoint_options(required=True)
def parity(
    folder: Path,
    checkpoint: str,
    photos: Path,
    sample: int | None,
    libgla: Path | None,
    device: str,
    threads: int | None,
    json_file: Path | None,
    html_file: Path | None,
    **model_options: Any,
) -> None:
    """Compare a bundle with its PyTorch model, layer by layer.

    This is gla-export's parity check, on every back end that can run here. The exit status is 1 if
    a difference is past its limit.
    """
    from gla.benchmarks.sample import shuffled_photos

    settings, bundle = Settings(device, threads=threads), open_bundle(folder)
    files = sorted(shuffled_photos(photos)[:sample])
    result = output.about_run("parity", settings.thread_count, settings)
    with needing_extra("bench", "checking parity"):
        import torch

        from gla.export.exporter import trace_model
        from gla.parity.gate import check_bundle

        torch.set_num_threads(settings.thread_count)
        model = load_reference(checkpoint, model_options)
        trace = partial(trace_model, model, bundle.manifest.precision)
        report = check_bundle(model, trace, bundle, files, settings, libgla, every_backend=True)
    result |= report.to_json()
    output.publish(parity_report(result), json_file, html_file)
    report.raise_on_fault()
