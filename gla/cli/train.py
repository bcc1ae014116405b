"""gla-train"""

from pathlib import Path
from typing import Any

import click

from gla.cli.column_options import column_options
from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.training_options import (
    PASSES,
    Finite,
    is_given,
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
EXAMPLE = "Example: gla-train --init default --captions products.csv --photos photos/ -o my-model"


@click.command(cls=Command, context_settings=SETTINGS, epilog=EXAMPLE)
@click.option("-o", "--output", type=PATH, required=True, help="The checkpoint folder to write.")
@click.option(
    "--init",
    metavar="CHECKPOINT|NAME",
    help="Fine-tune this checkpoint or shipped model, such as default, and make no new one.",
)
@click.option(
    "--captions",
    type=PATH,
    help="Captions of --photos: CSV, TSV, JSON lines, COCO or Karpathy JSON, a Flickr token file, "
    "or a folder of .txt sidecars.",
)
@click.option("--photos", type=PATH, help="The folder of the photos that --captions names.")
@column_options
@split_option("--split", "splits", default="train,restval")
@click.option(
    "--hold-out",
    type=Finite(0, 0.9),
    metavar="SHARE",
    show_default=f"{FINE_TUNING_HOLD_OUT} with --init, else 0",
    help="The share of photos, at most 1,000, kept out of training to choose the best pass.",
)
@click.option(
    "--boxes",
    type=PATH,
    help="COCO instances JSON of --photos. detr-siglip trains on them and skips its detector.",
)
@click.option(
    "--text",
    "texts",
    type=PATH,
    multiple=True,
    help="Captions without photos, for detr-siglip: one a line, or as --captions. May be repeated.",
)
@click.option(
    "--nouns", type=PATH, help="Nouns, one a line, that detr-siglip is to recognise in photos."
)
@click.option("--layout-captions", type=PATH, help="COCO caption JSON of images with no photo.")
@click.option("--layout-boxes", type=PATH, help="COCO instances JSON for --layout-captions.")
@schedule_options
@click.option("--layout-passes", type=PASSES, default=2.0, help="Passes over --layout-captions.")
@click.option("--text-passes", type=PASSES, default=2.0, help="Passes over --text and --nouns.")
@click.option(
    "--new-words",
    type=click.IntRange(0),
    default=1000,
    help="With --init, the most words that join the vocabulary; the commonest are taken.",
)
@click.option(
    "--preset",
    "preset_name",
    metavar="NAME",
    help=f"A variant from the paper: {', '.join(p.name for p in PRESETS)} (which is GLA).",
)
@new_model_options
@click.option("--half", is_flag=True, help="Save a smaller checkpoint, with weights in fp16.")
@click.option("--force", is_flag=True, help="Replace an existing checkpoint.")
@device_option
@threads_option
@version_option
def main(
    output: Path,
    init: str | None,
    captions: Path | None,
    photos: Path | None,
    photo_column: str | None,
    caption_column: str | None,
    splits: tuple[str, ...],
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
    """Train a caption decoder. After a kill, the same command goes on where it stopped."""
    if captions and captions.is_dir():
        photos = photos or captions
    photo_data = _pair(captions, photos, "--captions and --photos")
    layout_data = _pair(layout_captions, layout_boxes, "--layout-captions and --layout-boxes")
    if not (photo_data or layout_data or texts):
        raise click.UsageError("give --captions and --photos, or layouts, or --text")
    if not photo_data:
        for_photos = ["splits", "photo_column", "caption_column", "hold_out", "boxes"]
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
            Data(photo_data, layout_data, splits, *columns, boxes, texts, nouns, hold_out),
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
