"""What the commands of gla-bench share: the files that they write, and what is printed."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gla.benchmarks.reports.page import page
from gla.benchmarks.reports.report import Report, environment
from gla.core.files import write_json
from gla.kernels.cuda.gpu import Gpu

Function = TypeVar("Function", bound=Callable[..., Any])


class OutputFile(click.Path):
    """Checked before the work, so that minutes of it are not lost to a typing slip."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, readable=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if not path.name:
            self.fail("the file has no name", param, ctx)
        if not path.parent.is_dir():
            self.fail(f"there is no folder {path.parent}", param, ctx)
        if not path.exists() and not os.access(path.parent, os.W_OK):
            self.fail(f"the folder {path.parent} is not writable", param, ctx)
        return path


def report_options(command: Function) -> Function:
    """Adds the arguments json_file and html_file."""
    html = click.option("--html", "html_file", type=OutputFile(), help="Also write a page here.")
    json = click.option("--json", "json_file", type=OutputFile(), help="Also write the rows here.")
    return json(html(command))


def about_run(benchmark: str, threads: int, gpu: Gpu | None = None) -> dict[str, Any]:
    """The fields that every result starts with."""
    return {
        "benchmark": benchmark,
        "command": shlex.join(["gla-bench", *sys.argv[1:]]),
        **environment(threads, gpu),
    }


def publish(
    report: Report, json_file: Path | None, html_file: Path | None, *, print_tables: bool = True
) -> None:
    """Tables go to stdout and notes to stderr. The files come first: a pipe may have closed."""
    if json_file:
        write_json(json_file, report.result)
    if html_file:
        html_file.write_text(page(report), encoding="utf-8", errors="replace")
    if print_tables:
        text = "\n\n".join(table.text() for table in report.tables if table.rows)
        click.echo(text.encode(errors="replace").decode())
    for note in report.notes:
        click.echo(note, err=True)
