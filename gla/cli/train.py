"""gla-train"""

from pathlib import Path
from typing import Any

import click

from gla.cli import fit_detector
from gla.cli.column_options import column_options
from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.training_options import (
    MODEL_HEADINGS,
    PASSES,
    Finite,
    is_given,
    most_photos_option,
    new_model_options,
    refuse_given,
    schedule_options,
    split_option,
    use_threads,
)
from gla.core.shipped import checkpoint_folder
from gla.errors import needing_extra
from gla.training.presets import LEARNING_RATES, PRESETS, find_preset

FINE_TUNING_RATE_SHARE, FINE_TUNING_HOLD_OUT = 0.1, 0.1
HEADINGS = {
    "--output": "What to train",
    "--captions": "Photos and their captions",
    "--text": "Captions without photos",
    "--photo-passes": "Optimisation",
    **MODEL_HEADINGS,
    "--device": "Hardware",
    "--version": "Other",
}
EXAMPLES = [
    "gla-train --init default --captions products.csv --photos photos/ -o my-model",
    "gla-train --fit-detector --boxes instances.json --photos photos/ -o detector.safetensors",
]


@click.command(cls=Command, context_settings=SETTINGS, headings=HEADINGS, examples=EXAMPLES)
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    help="The checkpoint folder to write, or with --fit-detector the .safetensors file.",
)
@click.option(
    "--init",
    metavar="CHECKPOINT|NAME",
    help="Fine-tune this checkpoint or shipped model, such as default. The default learning rate "
    "is then a tenth of a new model's, and a small data set gets smaller batches.",
)
@click.option(
    "--new-words",
    type=click.IntRange(0),
    metavar="N",
    default=1000,
    help="With --init, the most words that join the vocabulary; the commonest are taken.",
)
@click.option(
    "--preset",
    "preset_name",
    metavar="NAME",
    help=f"Train a variant from the paper: {', '.join(p.name for p in PRESETS)} (also named GLA).",
)
@click.option(
    "--fit-detector",
    is_flag=True,
    help="Train no captioner, but fit a Faster R-CNN for the vgg16-frcnn encoder to --boxes and "
    f"--photos. --batch-size then counts photos and defaults to {fit_detector.BATCH_SIZE}, and "
    f"--learning-rate defaults to {fit_detector.LEARNING_RATE}.",
)
@click.option("--half", is_flag=True, help="Save a smaller checkpoint, with weights in fp16.")
@click.option("--force", is_flag=True, help="Replace an existing checkpoint or detector.")
@click.option(
    "--captions",
    type=PATH,
    help="The photos' captions: CSV, TSV, JSON lines, COCO or Karpathy JSON, a Flickr token file, "
    "or a folder with a .txt file for each photo.",
)
@click.option("--photos", type=PATH, help="The folder of the photos to train on.")
@column_options
@split_option("--split", "splits", default="train,restval", purpose="to train on")
@most_photos_option
@click.option(
    "--hold-out",
    type=Finite(0, 0.9),
    metavar="SHARE",
    show_default=f"{FINE_TUNING_HOLD_OUT} with --init or --fit-detector, else 0",
    help="The share of photos, at most 1,000, that is kept out of training to choose the best "
    "pass or to score a detector.",
)
@click.option(
    "--boxes",
    type=PATH,
    help="The photos' boxes, as COCO instances JSON. --fit-detector learns them, and a detr-siglip "
    "model trains on them in place of running its detector.",
)
@click.option(
    "--text",
    "texts",
    type=PATH,
    multiple=True,
    help="Captions without photos for a detr-siglip model: one a line, or any kind of caption "
    "file. May be repeated.",
)
@click.option(
    "--nouns", type=PATH, help="Nouns, one a line, that detr-siglip is to recognise in photos."
)
@click.option(
    "--text-passes",
    type=PASSES,
    metavar="N",
    default=2.0,
    help="The number of passes over --text and --nouns.",
)
@click.option(
    "--layout-captions",
    type=PATH,
    help="COCO caption JSON of images whose boxes you have, but not their photos.",
)
@click.option(
    "--layout-boxes",
    type=PATH,
    help="COCO instances JSON with the boxes of the images in --layout-captions.",
)
@click.option(
    "--layout-passes",
    type=PASSES,
    metavar="N",
    default=2.0,
    help="The number of passes over --layout-captions.",
)
@schedule_options
@new_model_options
@device_option
@threads_option
@version_option
def main(**options: Any) -> None:
    """Train a caption decoder on a frozen encoder, or fit the paper's object detector.

    After a kill, the same command goes on where it stopped.
    """
    if options.pop("fit_detector"):
        fit_detector.run(options)
    else:
        _train_captioner(**options)


def _train_captioner(
    output: Path,
    init: str | None,
    captions: Path | None,
    photos: Path | None,
    photo_column: str | None,
    caption_column: str | None,
    splits: tuple[str, ...],
    most_photos: int | None,
    hold_out: float | None,
    boxes: Path | None,
    texts: tuple[Path, ...],
    nouns: Path | None,
    layout_captions: Path | None,
    layout_boxes: Path | None,
    photo_passes: float,
    batch_size: int,
    optimiser: str | None,
    learning_rate: float | None,
    dropout: float,
    seed: int,
    layout_passes: float,
    text_passes: float,
    new_words: int,
    preset_name: str | None,
    words: int,
    hidden: int,
    encoder: str,
    half: bool,
    force: bool,
    device: str,
    threads: int | None,
    **encoder_settings: Any,
) -> None:
    if captions and captions.is_dir():
        photos = photos or captions
    photo_data = _pair(captions, photos, "--captions and --photos")
    layout_data = _pair(layout_captions, layout_boxes, "--layout-captions and --layout-boxes")
    if not (photo_data or layout_data or texts):
        raise click.UsageError("give --captions and --photos, or --layout-captions, or --text")
    if not photo_data:
        for_photos = [
            "splits",
            "photo_column",
            "caption_column",
            "most_photos",
            "hold_out",
            "boxes",
        ]
        refuse_given(for_photos, "is for --captions")
    if init:
        new = ["words", "hidden", "encoder", *encoder_settings]
        refuse_given(new, "is for a new model; --init brings its own")
    else:
        refuse_given(["new_words"], "is for --init; --words sets a new model's vocabulary")
    preset = None if preset_name is None else find_preset(preset_name)
    if preset and not preset.dropout_after and dropout:
        refuse_given(["dropout"], f"has no place in {preset.name}; the Drop presets have it")
    optimiser = optimiser or ("sgd" if preset else "adamw")
    rate = learning_rate or LEARNING_RATES[optimiser] * (FINE_TUNING_RATE_SHARE if init else 1)
    if init and not is_given("batch_size"):
        batch_size = 0
    if hold_out is None:
        hold_out = FINE_TUNING_HOLD_OUT if init else 0.0

    with needing_extra("export", "training"):
        from gla.model.encoders.registry import encoder_config
        from gla.training.data import Data
        from gla.training.job import NewModel, TrainedModel, train
        from gla.training.trainer import Schedule

        use_threads(threads)
        columns = photo_column, caption_column
        train(
            Data(
                photo_data,
                layout_data,
                splits,
                *columns,
                boxes,
                texts,
                nouns,
                hold_out,
                most_photos,
            ),
            TrainedModel(checkpoint_folder(init), new_words)
            if init
            else NewModel(encoder_config(encoder, **encoder_settings), words, hidden),
            Schedule(
                *(photo_passes, layout_passes, batch_size, rate, dropout, seed, optimiser, preset),
                text_passes=text_passes if texts or nouns else 0.0,
            ),
            output,
            device=device,
            half=half,
            force=force,
        )


def _pair(first: Path | None, second: Path | None, names: str) -> tuple[Path, Path] | None:
    if first and second:
        return first, second
    if first or second:
        raise click.UsageError(f"{names} go together")
    return None
