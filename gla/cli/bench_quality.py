"""gla-bench quality"""

import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.cli.bench_output import about_run, publish, report_options
from gla.cli.column_options import CAPTION_FORMATS, column_options
from gla.cli.common import PATH, Command, backend_options, device_option, threads_option
from gla.cli.search_options import search_options
from gla.cli.training_options import refuse_given, split_option
from gla.core.search import OPTION_NAMES
from gla.errors import needing_extra
from gla.runtime.settings import MAX_BATCH, Settings

log = logging.getLogger("gla")
CAPTIONING = ("bundle", "photos", "device", "encoder", "decoder", "batch_size", *OPTION_NAMES)


@click.command(
    cls=Command,
    headings={
        "--captions": "References",
        "--photos": "What to score",
        "--beam": "Beam search",
        "--device": "Hardware",
        "--json": "Results",
        "--help": "Other",
    },
    examples=[
        "gla-bench quality bundle --photos photos/ --captions captions.json",
        "gla-bench quality --results results.json --captions captions.json",
    ],
)
@click.argument("bundle", type=PATH, required=False)
@click.option(
    "--captions",
    type=PATH,
    required=True,
    help=f"The reference captions to score against: {CAPTION_FORMATS}.",
)
@column_options
@split_option("--split", "splits", default="test")
@click.option(
    "--photos",
    type=PATH,
    help="Caption the photos in this folder with BUNDLE, or else the default model, and "
    "score those captions.",
)
@click.option(
    "--results", type=PATH, help="Score the captions in this COCO results file, and run no model."
)
@search_options
@device_option
@backend_options
@click.option(
    "--batch-size", type=click.IntRange(1, MAX_BATCH), help="How many photos are encoded at once."
)
@threads_option
@report_options
def quality(
    bundle: Path | None,
    captions: Path,
    splits: tuple[str, ...],
    photos: Path | None,
    results: Path | None,
    search: dict[str, Any],
    device: str,
    encoder: str,
    decoder: str,
    batch_size: int | None,
    threads: int | None,
    json_file: Path | None,
    html_file: Path | None,
    **columns: str | None,
) -> None:
    """Score captions with BLEU, METEOR, ROUGE-L and CIDEr.

    Scores are multiplied by 100. The scorers need Java. A photo that cannot be read is left out,
    and the exit status is then 1.
    """
    if results:
        refuse_given(CAPTIONING, "is for captioning photos; --results are only scored")
    elif not photos:
        raise click.UsageError("give --photos to caption, or --results to score")
    with needing_extra("bench", "scoring captions"):
        from gla.benchmarks.quality import scoring as benchmark
        from gla.benchmarks.quality.java_tools import find_java
    find_java()

    images = benchmark.read_references(captions, splits, **columns)
    run = about_run("quality", Settings(threads=threads).thread_count)
    if results:
        candidates = benchmark.read_results(results, images)
    else:
        from gla.captioner import Captioner

        assert photos
        files = benchmark.present_photos(images, captions, photos)
        with Captioner(
            bundle, device, encoder=encoder, decoder=decoder, batch_size=batch_size, threads=threads
        ) as captioner:
            log.info("running %s", captioner.backend)
            options = asdict(captioner.search_options(**search))
            run |= {"backend": asdict(captioner.backend), "beam": options["beam_size"]}
            run["search"] = options
            candidates = benchmark.caption_photos(captioner, files, search)
    publish(benchmark.quality_report(images, candidates, run), json_file, html_file)
    if candidates.failures:
        sys.exit(1)
