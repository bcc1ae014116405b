"""gla-bench doctor"""

import textwrap

import click

from gla.benchmarks.doctor.facts import facts
from gla.benchmarks.doctor.routes import FAILED, flags_of, routes, try_route
from gla.cli.common import Command


@click.command(cls=Command)
@click.option("--gpu", type=click.IntRange(min=0), default=0, help="The number of the GPU to try.")
def doctor(gpu: int) -> None:
    """Say what can run on this machine, and check it with a small seeded model.

    The output can be pasted into a bug report. The exit status is 1 if a route that is installed
    fails, and 0 if routes are only missing.
    """
    for name, value in facts():
        click.echo(f"{name:<15}{value}")
    statuses = []
    for route in routes(gpu):
        click.echo(f"\n{flags_of(route)}: ", nl=False)
        status, detail = try_route(route)
        click.echo(f"{status}\n{textwrap.indent(detail, '  ')}")
        statuses.append(status)
    if FAILED in statuses:
        raise SystemExit(1)
