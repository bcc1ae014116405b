"""What the commands of gla-bench share: the files that they write, and what is printed."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gla.benchmarks.machine import environment
from gla.benchmarks.reports.page import page
from gla.benchmarks.reports.report import Report
from gla.core.files import check_own_file, write_json
from gla.errors import GlaError
from gla.kernels.cuda.gpu import Gpu

Function = TypeVar("Function", bound=Callable[..., Any])


class OutputFile(click.Path):
    """Checked before the work, so that minutes of it are not lost to a typing slip."""

    def __init__(self, kind: str, signature: bytes) -> None:
        """A file that exists is replaced only if it starts with `signature`."""
        super().__init__(dir_okay=False, readable=False, writable=True, path_type=Path)
        self._kind, self._signature = kind, signature

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if not path.name:
            self.fail("the file has no name", param, ctx)
        if not path.parent.is_dir():
            self.fail(f"there is no folder {path.parent}", param, ctx)
        if not path.exists() and not os.access(path.parent, os.W_OK):
            self.fail(f"the folder {path.parent} is not writable", param, ctx)
        try:
            check_own_file(path, kind=self._kind, signature=self._signature)
        except GlaError as error:
            self.fail(str(error), param, ctx)
        return path


_RESULT = OutputFile("result", rb'\{\s*"(benchmark|command)": "')
_PAGE = OutputFile("page", rb'<!doctype html>.*href="data:,">.*<style>\n:root \{[^}]*--rule: #8884')


def _not_the_other_file(
    context: click.Context, _: click.Parameter, path: Path | None
) -> Path | None:
    others = [context.params.get(name) for name in ("json_file", "html_file")]
    if path and path.resolve() in [other.resolve() for other in others if isinstance(other, Path)]:
        raise click.BadParameter("--json and --html name the same file")
    return path


def report_options(command: Function) -> Function:
    """Adds the arguments json_file and html_file."""
    for flag, kind, text in (
        ("html", _PAGE, "Also write the results to this file, as an HTML page."),
        ("json", _RESULT, "Also write the results, hardware and versions to this JSON file."),
    ):
        command = click.option(
            f"--{flag}", f"{flag}_file", type=kind, callback=_not_the_other_file, help=text
        )(command)
    return command


def about_run(benchmark: str, threads: int, gpu: Gpu | None = None) -> dict[str, Any]:
    """The fields that every result starts with."""
    return {
        "benchmark": benchmark,
        "command": shlex.join(["gla-bench", *sys.argv[1:]]),
        **environment(threads, gpu.name if gpu else None),
    }


def publish(report: Report, json_file: Path | None, html_file: Path | None) -> None:
    """Tables go to stdout and notes to stderr. The files come first: a pipe may have closed."""
    if json_file:
        write_json(json_file, report.result)
    if html_file:
        html_file.write_text(page(report), encoding="utf-8", errors="replace")
    text = "\n\n".join(table.text() for table in report.tables if table.rows)
    click.echo(text.encode(errors="replace").decode())
    for note in filter(None, [report.headline, *report.notes]):
        click.echo(note, err=True)
