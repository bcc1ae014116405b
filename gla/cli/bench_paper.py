"""gla-bench paper"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.cli.bench_output import about_run, publish, report_options
from gla.cli.common import PATH, Command, device_option, threads_option
from gla.cli.training_options import (
    CAPTION_FORMATS,
    MODEL_HEADINGS,
    column_options,
    most_photos_option,
    new_model_of,
    new_model_options,
    record_of,
    schedule_options,
    split_option,
    use_threads,
)
from gla.errors import needing_extra
from gla.runtime.settings import Settings
from gla.training.presets import LEARNING_RATES

HEADINGS = {
    "--captions": "Data",
    "--photo-passes": "Optimisation",
    **MODEL_HEADINGS,
    "--device": "Hardware",
    "--output": "Output",
    "--help": "Other",
}
EXAMPLE = "gla-bench paper --captions dataset_coco.json --photos coco/ -o runs/"


@click.command(cls=Command, headings=HEADINGS, examples=[EXAMPLE])
@click.option(
    "--captions", type=PATH, required=True, help=f"The captions to train on: {CAPTION_FORMATS}."
)
@column_options
@click.option("--photos", type=PATH, required=True, help="The folder of the photos to train on.")
@split_option("--split", "splits", default="train,restval", purpose="to train on")
@most_photos_option
@click.option(
    "--test-captions",
    type=PATH,
    show_default="--captions",
    help="The reference captions that each variant is scored against.",
)
@click.option(
    "--test-photos",
    type=PATH,
    show_default="--photos",
    help="The folder of the photos to score on.",
)
@split_option("--test-split", "test_splits", default="test", purpose="to score on")
@schedule_options
@new_model_options
@device_option
@threads_option
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    help="The folder that gets each variant's checkpoint and captions.",
)
@report_options
def paper(captions: Path, json_file: Path | None, html_file: Path | None, **options: Any) -> None:
    """Train and score the paper's six variants, and print them beside its tables. Needs Java.

    After a kill, the same command goes on where it stopped.
    """
    options["optimiser"] = options["optimiser"] or "sgd"
    options["learning_rate"] = options["learning_rate"] or LEARNING_RATES[options["optimiser"]]
    threads = Settings(threads=options["threads"]).thread_count
    with needing_extra("bench", "running the paper's experiments"):
        from gla.benchmarks.quality.paper import run_experiments
        from gla.benchmarks.quality.paper_tables import paper_report
        from gla.training.data import Data
        from gla.training.loop import Schedule

        use_threads(options["threads"])
        new, schedule = new_model_of(options), record_of(Schedule, options)
        training = record_of(Data, options, photos=(captions, options["photos"]))
        tested = options["test_captions"] or captions, options["test_photos"] or options["photos"]
        # Test captions of another kind, such as COCO's beside a table, have no columns.
        columns = training.columns if tested[0].suffixes == captions.suffixes else {}
        test = Data(photos=tested, splits=options["test_splits"], **columns)
        scored, sizes = run_experiments(
            training, test, new, schedule, options["output"], options["device"], threads
        )
    run = about_run("paper", threads) | sizes | {"model": asdict(new), "schedule": asdict(schedule)}
    publish(paper_report(scored, run), json_file, html_file)
