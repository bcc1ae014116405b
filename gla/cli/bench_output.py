"""What the commands of gla-bench share: the files that they write, and what is printed."""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.machine import environment
from gla.benchmarks.reports.page import page
from gla.benchmarks.reports.report import Report
from gla.cli.common import PATH, option_group
from gla.cli.encoder_options import Function
from gla.cli.import_options import MODEL_HEADINGS, model_options
from gla.core.files import write_json
from gla.core.outputs import check_output_file, write_atomically
from gla.errors import GlaError, OptionError
from gla.kernels.cuda.gpu import Gpu
from gla.runtime.settings import Settings

CHECKPOINT_HEADINGS = {"--checkpoint": "PyTorch model", **MODEL_HEADINGS, "--help": "Other"}


def writes(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds --force, and checks the files of the arguments `names` before minutes of work."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def checked(*, force: bool, **arguments: Any) -> None:
            outputs = list(filter(None, map(arguments.get, names)))
            if len({path.resolve() for path in outputs}) < len(outputs):
                raise OptionError("--json and --html name the same file")
            others = [value for name, value in arguments.items() if name not in names]
            inputs = [one for v in others for one in (v if isinstance(v, tuple) else [v])]
            for path in outputs:
                check_output_file(path, force=force, inputs=inputs)
                if not path.exists() and not os.access(f"{path.parent}/", os.W_OK):
                    raise GlaError(f"there is no writable folder {path.parent}")
            command(**arguments)

        return click.option("--force", is_flag=True, help="Replace files that exist.")(checked)

    return decorate


report_options = option_group(
    click.option(
        "--json",
        "json_file",
        type=PATH,
        help="Also write the results, hardware and versions to this JSON file.",
    ),
    click.option(
        "--html", "html_file", type=PATH, help="Also write the results to this file, as a web page."
    ),
    writes("json_file", "html_file"),
)
photos_option = click.option(
    "--photos", type=PATH, required=True, metavar="DIR", help="The folder that --sample takes from."
)
libgla_option = click.option(
    "--libgla",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also run this build of the C library, libgla.so.",
)


def checkpoint_options(*, required: bool) -> Callable[[Function], Function]:
    checkpoint = click.option(
        "--checkpoint",
        required=required,
        metavar="MODEL",
        help="The model that BUNDLE was exported from, as gla-export took it: a checkpoint folder, "
        "a shipped model's name, 'default', or a state dict with the options below.",
    )
    return option_group(checkpoint, model_options)


def about_run(benchmark: str, threads: int, settings: Settings | None = None) -> dict[str, Any]:
    """The fields that every result starts with. It refuses a GPU that is not there."""
    gpu_name = None
    if settings and settings.needs_gpu:
        with contextlib.closing(Gpu(settings.gpu_index)) as gpu:
            gpu_name = gpu.name
    command = shlex.join(["gla-bench", *sys.argv[1:]])
    return {"benchmark": benchmark, "command": command, **environment(threads, gpu_name)}


def publish(report: Report, json_file: Path | None, html_file: Path | None) -> None:
    """Tables go to stdout and notes to stderr. The files come first: a pipe may have closed."""
    if json_file:
        write_json(json_file, report.result)
    if html_file:
        write_atomically(html_file, page(report).encode(errors="replace"))
    text = "\n\n".join(table.text() for table in report.tables if table.rows)
    click.echo(text.encode(errors="replace").decode())
    for note in filter(None, [report.headline, *report.notes]):
        click.echo(note, err=True)
