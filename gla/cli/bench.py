"""gla-bench"""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path

import click

from gla.cli.common import SETTINGS, Command, threads_option, version_option
from gla.errors import needing_extra
from gla.files import write_json
from gla.runtime.settings import MAX_BATCH, Settings


@click.group(context_settings=SETTINGS)
@version_option
def main() -> None:
    """Measure gla beside its PyTorch reference."""


@main.command(cls=Command)
@click.option(
    "--batch",
    "batches",
    type=click.IntRange(1, MAX_BATCH),
    multiple=True,
    show_default="1, 8 and 32, and 256 on a GPU",
    help="A batch size; repeat for more.",
)
@click.option("--repeats", type=click.IntRange(1), default=9, help="Timed runs of each row.")
@click.option("--device", default="cpu", metavar="cpu|cuda[:N]", help="Where to run.")
@threads_option
@click.option(
    "--json",
    "json_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the rows here.",
)
def decoder(
    batches: tuple[int, ...], repeats: int, device: str, threads: int | None, json_file: Path | None
) -> None:
    """Time the decoder alone at the paper's shape: beam 3, exactly 16 steps."""
    if json_file and not json_file.parent.is_dir():
        raise click.BadParameter(f"there is no folder {json_file.parent}", param_hint="--json")
    if device == "auto":
        raise click.BadParameter("a benchmark names its device: cpu or cuda", param_hint="--device")
    settings = Settings(device, threads=threads)
    with needing_extra("bench", "benchmarking"):
        from gla.benchmarks.decoder import measure
        from gla.benchmarks.engines import OPTIONS, Contest
        from gla.benchmarks.report import HEADER, environment, table_line
        from gla.model.decoder import PAPER_SHAPE

    contest = Contest(PAPER_SHAPE, settings)
    click.echo(HEADER)
    rows = []
    for row in measure(
        contest, batches or ((1, 8, 32, 256) if contest.gpu else (1, 8, 32)), repeats
    ):
        click.echo(table_line(row))
        rows.append(row)
    if json_file:
        run = {
            "command": shlex.join(["gla-bench", *sys.argv[1:]]),
            **environment(settings.thread_count, contest.gpu),
        }
        write_json(
            json_file,
            {**run, "shape": asdict(PAPER_SHAPE), "search": asdict(OPTIONS), "rows": rows},
        )


if __name__ == "__main__":
    main()
