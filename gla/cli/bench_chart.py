"""gla-bench chart"""

from pathlib import Path

import click

from gla.benchmarks.reports.charts import svg
from gla.benchmarks.speed.ratios import read_result
from gla.benchmarks.speed.summary import CHART_KEY, charts_of
from gla.cli.bench_output import writes
from gla.cli.bench_speed import batch_option
from gla.cli.common import PATH, Command
from gla.core.outputs import write_atomically
from gla.errors import GlaError


@click.command(cls=Command, examples=["gla-bench chart result.json --batch 1 -o speed.svg"])
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="RESULT.json...")
@click.option("-o", "--output", type=PATH, required=True, help="The SVG file to write.")
@batch_option("Draw", "all")
@writes("output")
def chart(files: tuple[Path, ...], output: Path, batches: tuple[int, ...]) -> None:
    """Draw speed results as an SVG chart.

    Each RESULT.json is the --json file of gla-bench decoder or gla-bench throughput.
    """
    results = [read_result(file) for file in files]
    charts = [chart for result in results for chart in charts_of(result, batches)]
    if not charts:
        raise GlaError(f"the results have no rows at batch {', '.join(map(str, batches))}")
    machines = dict.fromkeys(_machine(result.get("hardware")) for result in results)
    caption = "\n".join([*filter(None, machines), CHART_KEY])
    write_atomically(output, svg(charts, caption).encode(errors="replace"))


def _machine(hardware: object) -> str:
    if not isinstance(hardware, dict):
        return ""
    return str(hardware.get("gpu") or f"{hardware.get('cpu')}, threads: {hardware.get('threads')}")
