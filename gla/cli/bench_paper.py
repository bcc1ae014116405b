"""gla-bench paper"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gla.cli.bench_output import about_run, publish, report_options
from gla.cli.column_options import CAPTION_FORMATS, column_options
from gla.cli.common import PATH, Command, device_option, threads_option
from gla.cli.training_options import (
    MODEL_HEADINGS,
    most_photos_option,
    new_model_options,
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
def paper(
    captions: Path,
    photo_column: str | None,
    caption_column: str | None,
    photos: Path,
    splits: tuple[str, ...],
    most_photos: int | None,
    test_captions: Path | None,
    test_photos: Path | None,
    test_splits: tuple[str, ...],
    output: Path,
    photo_passes: float,
    batch_size: int,
    optimiser: str | None,
    learning_rate: float | None,
    dropout: float,
    seed: int,
    words: int,
    hidden: int,
    encoder: str,
    device: str,
    threads: int | None,
    json_file: Path | None,
    html_file: Path | None,
    **encoder_settings: Any,
) -> None:
    """Train and score the paper's six variants, and print them beside its tables. Needs Java.

    After a kill, the same command goes on where it stopped.
    """
    optimiser = optimiser or "sgd"
    rate = learning_rate or LEARNING_RATES[optimiser]
    thread_count = Settings(threads=threads).thread_count
    with needing_extra("bench", "running the paper's experiments"):
        from gla.benchmarks.quality.paper import PhotoSet, run_experiments
        from gla.benchmarks.quality.paper_tables import paper_report
        from gla.model.encoders.registry import encoder_config
        from gla.training.loop import Schedule
        from gla.training.recipe import NewModel

        use_threads(threads)
        new = NewModel(encoder_config(encoder, **encoder_settings), words, hidden)
        schedule = Schedule(
            photo_passes=photo_passes,
            batch_size=batch_size,
            learning_rate=rate,
            dropout=dropout,
            seed=seed,
            optimiser=optimiser,
        )
        columns = {"photo_column": photo_column, "caption_column": caption_column}
        # Test captions of another kind, such as COCO's beside a table, have no columns.
        is_alike = (test_captions or captions).suffixes == captions.suffixes
        test = test_captions or captions, test_photos or photos, test_splits
        outcome = run_experiments(
            PhotoSet(captions, photos, splits, columns, most_photos),
            PhotoSet(*test, columns if is_alike else {}),
            new,
            schedule,
            output,
            device,
            thread_count,
        )
    run = about_run("paper", thread_count) | outcome.sizes
    run |= {"model": asdict(new), "schedule": asdict(schedule)}
    publish(paper_report(outcome.scored, run), json_file, html_file)
