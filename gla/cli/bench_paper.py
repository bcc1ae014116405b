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
    multiple=True,
    show_default="--captions",
    help="The reference captions that each variant is scored against. Repeat this and "
    "--test-photos to score on several sets.",
)
@click.option(
    "--test-photos",
    type=PATH,
    multiple=True,
    show_default="--photos",
    help="The folder of the photos to score on.",
)
@split_option("--test-split", "test_splits", default="test", purpose="to score on")
@click.option(
    "--object-words",
    type=PATH,
    help="Also count the objects that captions invent or miss. This JSON file is the one that "
    "gla-bench quality takes as --objects.",
)
@schedule_options
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    metavar="N",
    default=1,
    help="Train GloFeat, LocAtt and GloLocAtt N times each, counting up from --seed.",
)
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
    test_captions = options["test_captions"] or [captions]
    test_photos = options["test_photos"] or [options["photos"]] * len(test_captions)
    if not len(test_photos) == len(test_captions) == len(set(test_captions)):
        raise click.UsageError("give each --test-captions once, and one --test-photos for each")
    threads = Settings(threads=options["threads"]).thread_count
    with needing_extra("bench", "running the paper's experiments"):
        from gla.benchmarks.quality.paper import Experiments
        from gla.benchmarks.quality.paper_tables import paper_report
        from gla.benchmarks.quality.truthfulness import read_objects
        from gla.training.data import Data
        from gla.training.loop import Schedule

        use_threads(options["threads"])
        new, schedule = new_model_of(options), record_of(Schedule, options)
        training = record_of(Data, options, photos=(captions, options["photos"]))
        tests = []
        for tested in zip(test_captions, test_photos, strict=True):
            # Test captions of another kind, such as COCO's beside a table, have no columns.
            columns = training.columns if tested[0].suffixes == captions.suffixes else {}
            tests.append(Data(photos=tested, splits=options["test_splits"], **columns))
        objects = read_objects(file) if (file := options["object_words"]) else None
        experiments = Experiments(training, tests, objects, new, schedule, options["seeds"])
        scored, sizes = experiments.run(options["output"], options["device"], threads)
    run = about_run("paper", threads) | sizes | {"model": asdict(new), "schedule": asdict(schedule)}
    publish(paper_report(scored, run), json_file, html_file)
