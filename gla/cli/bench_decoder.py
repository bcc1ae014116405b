"""gla-bench decoder"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.reports.report import HEADER, table_line
from gla.bundle.reader import open_bundle
from gla.cli.bench_output import about_run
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
        from gla.benchmarks.speed.decoder import measure, prepare
        from gla.benchmarks.speed.engines import FEATURE_ROWS, OPTIONS, Contest, config_of
        from gla.model.decoder import PAPER_SHAPE

    config = config_of(shape) if shape else PAPER_SHAPE
    work = {"benchmark": "decoder", "shape": asdict(config), "search": asdict(OPTIONS)}
    run.check_work(**work)
    contest = Contest(
        config, run.settings, run.selection, shape.features if shape else FEATURE_ROWS
    )
    batches = batches or ((1, 8, 32, 256) if contest.gpu else (1, 8, 32))
    if run.prepare:
        prepare(contest, batches)
        run.finish_preparing(contest.not_run)
        return

    click.echo(HEADER)
    rows = []
    for row in measure(contest, batches, repeats):
        click.echo(table_line(row))
        rows.append(row)
    about = about_run("decoder", run.settings.thread_count, contest.gpu)
    run.finish(about | work | {"rows": rows, "not_run": contest.not_run}, are_rows_printed=True)
