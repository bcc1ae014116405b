"""gla-train"""

from pathlib import Path
from typing import Any

import click

from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.training_options import (
    PASSES,
    new_model_options,
    refuse_given,
    schedule_options,
    split_option,
    use_threads,
)
from gla.errors import needing_extra
from gla.training.presets import LEARNING_RATES, PRESETS, find_preset
from gla.zoo.bundles import checkpoint_folder


@click.command(cls=Command, context_settings=SETTINGS)
@click.option(
    "--captions",
    type=PATH,
    help="COCO caption JSON or a Karpathy split file (or .gz) for --photos.",
)
@split_option("--split", "splits", default="train,restval")
@click.option("--photos", type=PATH, help="The folder that holds those photos.")
@click.option("--layout-captions", type=PATH, help="COCO caption JSON of images with no photo.")
@click.option("--layout-boxes", type=PATH, help="COCO instances JSON of those images.")
@click.option("-o", "--output", type=PATH, required=True, help="The checkpoint folder to write.")
@click.option(
    "--preset",
    "preset_name",
    metavar="NAME",
    help=f"A variant from the paper: {', '.join(p.name for p in PRESETS)} (which is GLA).",
)
@click.option("--init", metavar="CHECKPOINT|default", help="Go on from this model and its words.")
@schedule_options
@click.option("--layout-passes", type=PASSES, default=2.0, help="Over the layouts.")
@new_model_options
@click.option("--half", is_flag=True, help="Save the weights in fp16.")
@click.option("--force", is_flag=True, help="Replace an existing checkpoint.")
@device_option
@threads_option
@version_option
def main(
    captions: Path | None,
    splits: tuple[str, ...],
    photos: Path | None,
    layout_captions: Path | None,
    layout_boxes: Path | None,
    output: Path,
    preset_name: str | None,
    init: str | None,
    words: int,
    hidden: int,
    encoder: str,
    photo_passes: float,
    layout_passes: float,
    batch_size: int,
    optimiser: str | None,
    learning_rate: float | None,
    dropout: float,
    seed: int,
    half: bool,
    force: bool,
    device: str,
    threads: int | None,
    **encoder_settings: Any,
) -> None:
    """Train a caption decoder. After a kill, the same command goes on where it stopped."""
    photo_data = _pair(captions, photos, "--captions and --photos")
    layout_data = _pair(layout_captions, layout_boxes, "--layout-captions and --layout-boxes")
    if not photo_data and not layout_data:
        raise click.UsageError("give --captions and --photos, or layouts, or both")
    if not photo_data:
        refuse_given(["splits"], "is for --captions")
    if init:
        new = ["words", "hidden", "encoder", *encoder_settings]
        refuse_given(new, "is for a new model; --init brings its own")
    preset = None if preset_name is None else find_preset(preset_name)
    if preset and not preset.dropout_after and dropout:
        refuse_given(["dropout"], f"has no place in {preset.name}; the Drop presets have it")
    optimiser = optimiser or ("sgd" if preset else "adamw")
    rate = learning_rate or LEARNING_RATES[optimiser]

    with needing_extra("export", "training"):
        from gla.model.encoder_configs import encoder_config
        from gla.training.job import Data, NewModel, train
        from gla.training.trainer import Schedule

        use_threads(threads)
        train(
            Data(photo_data, layout_data, splits),
            checkpoint_folder(init)
            if init
            else NewModel(encoder_config(encoder, **encoder_settings), words, hidden),
            Schedule(
                photo_passes, layout_passes, batch_size, rate, dropout, seed, optimiser, preset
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
