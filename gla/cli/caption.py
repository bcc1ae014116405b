"""gla-caption"""

import contextlib
import io
import itertools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import click

from gla.captioner import Captioner
from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.formats import WRITERS, Results, check_coco_ids, printable
from gla.errors import GlaError
from gla.photo_search import find_photos
from gla.runtime.settings import DECODERS, ENCODERS, MAX_BATCH
from gla.search import MAX_BEAM

log = logging.getLogger("gla")


@click.command(cls=Command, context_settings=SETTINGS)
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PHOTO_OR_FOLDER...")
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
    type=click.Choice(list(WRITERS)),
    default="text",
    help="Of the results.",
)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Write here and not to stdout.")
@click.option("--force", is_flag=True, help="Replace an existing output file.")
@version_option
def main(
    paths: tuple[Path, ...],
    bundle: Path | None,
    beam: int,
    device: str,
    encoder: str,
    decoder: str,
    batch_size: int | None,
    threads: int | None,
    output_format: str,
    output: Path | None,
    force: bool,
) -> None:
    """Caption photos. A photo that cannot be read fails alone, and the exit status is then 1."""
    if output and output.is_file() and not force:
        raise GlaError(f"{output} already exists; pass --force to replace it")
    photos = find_photos(paths)
    if output_format == "coco":
        listed = list(photos)
        check_coco_ids(listed)
        photos = iter(listed)
    if (first := next(photos, None)) is None:
        raise GlaError(f"found no photo in {', '.join(map(str, paths))}")
    names, inputs = itertools.tee(itertools.chain([first], photos))
    failures = 0

    def reporting(results: Results) -> Results:
        nonlocal failures
        for path, result in results:
            if result.error:
                failures += 1
                log.error("Error: %s", printable(result.error))
            yield path, result

    with (
        Captioner(
            bundle, device, encoder=encoder, decoder=decoder, batch_size=batch_size, threads=threads
        ) as captioner,
        _opened(output) as out,
    ):
        log.info("running %s", captioner.backend)
        results = captioner.caption_iter(inputs, beam_size=beam)
        WRITERS[output_format](reporting(zip(names, results, strict=True)), out)
    if failures:
        sys.exit(1)


@contextlib.contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    """Flushed by the line. File names that are not UTF-8 come out as the bytes that they are."""
    with click.open_file(path or "-", "wb") as file:
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="", line_buffering=True)
        try:
            yield text
        finally:
            text.detach()
