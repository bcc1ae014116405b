"""gla-bench quality"""

import logging
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from gla.cli.bench_output import about_run, publish, report_options
from gla.cli.common import PATH, Command, backend_options, device_option, threads_option
from gla.cli.model_options import batch_size_option
from gla.cli.search_options import search_options
from gla.cli.training_options import CAPTION_FORMATS, column_options, refuse_given, split_option
from gla.core.search import OPTION_NAMES
from gla.errors import needing_extra
from gla.runtime.settings import Settings

log = logging.getLogger("gla")
CAPTIONING = ("bundle", "photos", "device", "encoder", "decoder", "batch_size", *OPTION_NAMES)


@click.command(
    cls=Command,
    headings={
        "--captions": "What is true of the photos",
        "--photos": "What to score",
        "--beam": "Beam search",
        "--device": "Hardware",
        "--json": "Results",
        "--help": "Other",
    },
    examples=[
        "gla-bench quality bundle --photos photos/ --captions captions.json",
        "gla-bench quality --results results.json --captions captions.json",
        "gla-bench quality bundle --photos photos/ --subjects names.json",
    ],
)
@click.argument("bundle", type=PATH, required=False)
@click.option(
    "--captions",
    type=PATH,
    help=f"The reference captions to score against: {CAPTION_FORMATS}.",
)
@click.option(
    "--objects",
    type=PATH,
    help="With --captions, also count the objects that captions invent or miss. This JSON file "
    'lists each object with the words that also mean it, as in {"dog": ["puppy", "terrier"]}.',
)
@click.option(
    "--subjects",
    type=PATH,
    help="Score how often captions and keywords name the subject, and how well the confidence "
    "predicts that. This is a captions file that holds the names of each photo's subject.",
)
@click.option(
    "--instances", type=PATH, help="Score the keywords against this COCO file of objects' boxes."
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
    "--results",
    type=PATH,
    help="Run no model, and score the captions in this COCO results file or table.",
)
@search_options
@device_option
@backend_options
@batch_size_option
@threads_option
@report_options
def quality(
    bundle: Path | None,
    captions: Path | None,
    objects: Path | None,
    subjects: Path | None,
    instances: Path | None,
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
    """Score captions with BLEU, METEOR, ROUGE-L and CIDEr, or for their truth.

    Give one of --captions, which needs Java, --subjects and --instances. Scores are multiplied by
    100. A photo that cannot be read is left out, and the exit status is then 1.
    """
    if results:
        refuse_given(CAPTIONING, "is for captioning photos; --results are only scored")
    elif not photos:
        raise click.UsageError("give --photos to caption, or --results to score")
    if len(truths := [file for file in (captions, subjects, instances) if file]) != 1:
        raise click.UsageError("give one of --captions, --subjects and --instances")
    if objects and not captions:
        raise click.UsageError("--objects needs --captions, which say what is in each photo")
    with needing_extra("bench", "scoring captions"):
        from gla.benchmarks.quality import report, scoring
        from gla.benchmarks.quality.java_tools import find_java
        from gla.benchmarks.quality.truthfulness import read_objects
        from gla.datasets.coco import read_instances

    scorer: report.Scorer
    if instances:
        annotated = read_instances(instances)
        images, scorer = annotated.images, partial(report.score_keywords, annotated)
    elif subjects:
        images, scorer = scoring.read_references(subjects, splits, **columns), report.score_subjects
    else:
        find_java()
        images = scoring.read_references(truths[0], splits, **columns)
        scorer = partial(report.score_captions, read_objects(objects) if objects else None)
    run = about_run("quality", Settings(threads=threads).thread_count)
    if results:
        candidates = scoring.read_results(results, images)
    else:
        from gla.captioner import Captioner

        assert photos
        files = scoring.present_photos(images, truths[0], photos)
        with Captioner(
            bundle, device, encoder=encoder, decoder=decoder, batch_size=batch_size, threads=threads
        ) as captioner:
            log.info("running %s", captioner.backend)
            run["backend"] = asdict(captioner.backend)
            run["search"] = asdict(captioner.search_options(**search))
            candidates = scoring.caption_photos(captioner, files, search)
    publish(report.quality_report(images, candidates, scorer, run), json_file, html_file)
    if candidates.failures:
        sys.exit(1)
