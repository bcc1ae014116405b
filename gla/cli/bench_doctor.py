"""gla-bench doctor"""

import textwrap

import click

from gla.benchmarks.doctor.routes import FAILED, flags_of, routes, try_route
from gla.benchmarks.machine import bug_report_facts
from gla.cli.common import Command


@click.command(cls=Command, examples=["gla-bench doctor --gpu 0"])
@click.option(
    "--gpu",
    type=click.IntRange(min=0),
    default=0,
    help="The index of the GPU to check, counted from 0.",
)
def doctor(gpu: int) -> None:
    """Check which back ends work on this machine.

    Each CPU and GPU back end runs a small model with random weights, so nothing is downloaded. The
    exit status is 1 if one that is installed fails, and 0 if some are only missing. The output can
    be pasted into a bug report.
    """
    for name, value in bug_report_facts().items():
        click.echo(f"{name:<22}{textwrap.indent(value, ' ' * 22).lstrip()}")
    statuses = []
    for route in routes(gpu):
        click.echo(f"\n{flags_of(route)}: ", nl=False)
        status, detail = try_route(route)
        click.echo(f"{status}\n{textwrap.indent(detail, '  ')}")
        statuses.append(status)
    if FAILED in statuses:
        raise SystemExit(1)
