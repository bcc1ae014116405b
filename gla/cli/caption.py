"""gla-caption"""

import contextlib
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import TypeAlias

import click

from gla.bundle.reader import open_bundle
from gla.captioner import Captioner
from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.formats import FORMATS, with_distinct_coco_ids
from gla.cli.progress import Progress
from gla.core.search import MAX_BEAM
from gla.errors import GlaError, OptionError
from gla.jobs.captioning import caption_paths
from gla.jobs.explaining import explained
from gla.jobs.inputs import Inputs, spooled
from gla.jobs.job_file import Job
from gla.jobs.output import Output, choose_output
from gla.jobs.parquet import import_pyarrow
from gla.jobs.ray_job import caption_on_ray
from gla.jobs.ray_session import LOCAL, check_address, import_ray
from gla.jobs.rows import Row
from gla.jobs.stores import is_url
from gla.runtime.captioner import fingerprint_of
from gla.runtime.settings import DECODERS, ENCODERS, MAX_BATCH, Settings
from gla.zoo.bundles import default_bundle

log = logging.getLogger("gla")
Captioning: TypeAlias = Callable[[Iterator[str]], Generator[Row, None, None]]
_RAY_ADDRESS = re.compile(r"auto|local|ray://.*|[^/]+:[0-9]+")


class _CaptionCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `--ray photos/` the folder is no address, though click would take it for one."""
        args = list(args)
        for index, (word, following) in enumerate(zip(args, [*args[1:], ""], strict=True)):
            if word == "--":
                break
            if word == "--ray" and not _RAY_ADDRESS.fullmatch(following):
                args[index] = f"--ray={os.environ.get('RAY_ADDRESS') or LOCAL}"
        return super().parse_args(ctx, args)


@click.command(cls=_CaptionCommand, context_settings=SETTINGS)
@click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="PHOTO_OR_FOLDER...")
@click.option(
    "--files-from", type=PATH, metavar="FILE", help="A list of photos, one a line; - is stdin."
)
@click.option(
    "--bundle", type=PATH, metavar="DIR", show_default="the default model", help="From gla-export."
)
@click.option("--beam", type=click.IntRange(1, MAX_BEAM), default=3, help="Hypotheses kept a step.")
@device_option
@click.option(
    "--encoder", type=click.Choice(ENCODERS), default="auto", help="The encoder back end."
)
@click.option(
    "--decoder", type=click.Choice(DECODERS), default="auto", help="The decoder back end."
)
@click.option(
    "--batch-size",
    type=click.IntRange(1, MAX_BATCH),
    show_default="4 on a CPU, 32 on a GPU",
    help="Photos at once.",
)
@threads_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(FORMATS)),
    show_default="text; jsonl with --ray; parquet for a .parquet file",
    help="Of the results.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Write here and not to stdout.",
)
@click.option("--resume", is_flag=True, help="Continue the output file, and retry its failures.")
@click.option("--force", is_flag=True, help="Replace an existing output file or page.")
@click.option(
    "--explain", type=PATH, metavar="PAGE", help="Write an HTML page of what each word looked at."
)
@click.option(
    "--ray",
    metavar="[ADDRESS]",
    help="Run on Ray: the cluster at HOST:PORT, auto or RAY_ADDRESS, or else a new local one.",
)
@click.option(
    "--actors",
    type=click.IntRange(1),
    show_default="as many as fit",
    help="With --ray: captioners at once, each with --threads CPUs.",
)
@version_option
def main(
    paths: tuple[str, ...],
    files_from: Path | None,
    bundle: Path | None,
    beam: int,
    device: str,
    encoder: str,
    decoder: str,
    batch_size: int | None,
    threads: int | None,
    output_format: str | None,
    output: str | None,
    resume: bool,
    force: bool,
    explain: Path | None,
    ray: str | None,
    actors: int | None,
) -> None:
    """Caption photos: files, folders, object-store URLs, or - for a list of them on stdin.

    A photo that cannot be read fails alone, and the exit status is then 1.
    """
    _check_together(click.get_current_context())
    settings = Settings(device, encoder, decoder, batch_size, threads)
    file = Path(output) if output else None
    form = FORMATS[output_format or _default_format(file, ray)]
    destination = choose_output(file, form, force=force, resume=resume)
    if explain and explain.is_file() and not force:
        raise GlaError(f"{explain} already exists; pass --force to replace it")
    if form.packing:
        import_pyarrow()
    if ray:
        check_address(ray)
        import_ray(ray)

    inputs = Inputs([p for p in paths if p != "-"], Path("-") if "-" in paths else files_from)
    photos = inputs.paths()
    if form.name == "coco":
        _, photos = spooled(with_distinct_coco_ids(photos))
    with (
        _on_ray(bundle, settings, beam, ray, actors)
        if ray
        else _in_this_process(bundle, settings, beam, explain) as (fingerprint, caption),
        destination.claimed_for(Job(fingerprint, beam, form.name)),
    ):
        among_results = output in (None, "-") and sys.stdout is not None and sys.stdout.isatty()
        # COCO's lines end late, so the bar would erase them.
        has_bar = sys.stderr.isatty() and not (among_results and form.name == "coco")
        progress = _run(photos, caption, inputs, destination, has_bar, among_results)
    if progress.failed:
        sys.exit(1)


def _check_together(context: click.Context) -> None:
    given = SimpleNamespace(**context.params)
    for is_wrong, message in (
        (not (given.paths or given.files_from), "name a photo or a folder, or pass --files-from"),
        ("-" in given.paths and given.files_from, "- and --files-from are two lists; pass one"),
        (given.resume and given.force, "--resume keeps the output and --force replaces it"),
        (given.ray == "", "--ray= needs an address"),
        (given.actors and not given.ray, "--actors needs --ray"),
        (given.ray and ":" in given.device, "Ray chooses each actor's GPU; pass --device cuda"),
        (given.explain and given.ray, "--explain runs in one process; leave out --ray"),
        (given.explain and given.resume, "--explain would miss the photos that --resume skips"),
        (
            given.explain
            and given.output
            and given.explain.resolve() == Path(given.output).resolve(),
            "--explain and -o name the same file",
        ),
        (given.output and is_url(given.output), "-o names a local file; upload it afterwards"),
    ):
        if is_wrong:
            raise OptionError(message)


def _default_format(output: Path | None, ray: str | None) -> str:
    if output and output.suffix.lower() == ".parquet":
        return "parquet"
    name = "jsonl" if ray else "text"
    if output and (suffix := output.suffix.lower()[1:]) in FORMATS and suffix != name:
        log.warning("%s gets the %s format, unless you pass --format %s", output, name, suffix)
    return name


@contextlib.contextmanager
def _in_this_process(
    bundle: Path | None, settings: Settings, beam: int, page: Path | None
) -> Iterator[tuple[str, Captioning]]:
    def caption(paths: Iterator[str]) -> Generator[Row, None, None]:
        results = caption_paths(captioner, paths, beam)
        yield from explained(results, page, captioner.backend) if page else results

    with Captioner(bundle, **asdict(settings)) as captioner:
        log.info("running %s", captioner.backend)
        yield captioner.fingerprint, caption


@contextlib.contextmanager
def _on_ray(
    folder: Path | None, settings: Settings, beam: int, address: str, actors: int | None
) -> Iterator[tuple[str, Captioning]]:
    bundle = open_bundle(folder or default_bundle(Settings("cpu")))
    yield (
        fingerprint_of(bundle),
        lambda paths: caption_on_ray(paths, bundle, settings, beam, address, actors),
    )


def _run(
    photos: Iterator[str],
    caption: Captioning,
    inputs: Inputs,
    destination: Output,
    has_bar: bool,
    among_results: bool,
) -> Progress:
    progress, total = Progress(), None
    try:
        photos = destination.remaining(photos)
        if has_bar and not inputs.is_piped:
            total, photos = spooled(photos)
        with contextlib.ExitStack() as stack:
            rows = progress.counting(stack.enter_context(contextlib.closing(caption(photos))))
            if has_bar and total != 0:
                rows = stack.enter_context(progress.bar(rows, total, among_results=among_results))
            destination.write(rows)
    except (KeyboardInterrupt, SystemExit) as stop:
        remedy = "; pass --resume to continue" if destination.can_resume else ""
        log.error("stopped: %s%s", progress, remedy)
        sys.exit(stop.code if isinstance(stop, SystemExit) else 128 + signal.SIGINT)
    except GlaError as error:
        if destination.can_resume:
            raise GlaError(f"{error}; --resume continues from here") from error
        raise
    earlier = f"; {destination.done_earlier:,} done earlier" if destination.done_earlier else ""
    skipped = f"; skipped {inputs.skipped}" if inputs.skipped else ""
    if (progress.done, progress.failed) != (1, 0) or earlier or skipped:  # one photo needs no count
        log.info("%s%s%s", progress, earlier, skipped)
    return progress
