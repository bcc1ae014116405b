"""gla-train"""

from pathlib import Path

import click
from click.core import ParameterSource

from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.default_model import checkpoint_folder
from gla.errors import needing_extra


@click.command(cls=Command, context_settings=SETTINGS)
@click.option("--captions", type=PATH, help="COCO caption JSON (or .json.gz) for --photos.")
@click.option("--photos", type=PATH, help="The folder that holds those photos.")
@click.option("--layout-captions", type=PATH, help="COCO caption JSON of images with no photo.")
@click.option("--layout-boxes", type=PATH, help="COCO instances JSON of those images.")
@click.option("-o", "--output", type=PATH, required=True, help="The checkpoint folder to write.")
@click.option("--init", metavar="CHECKPOINT|default", help="Go on from this model and its words.")
@click.option("--words", type=click.IntRange(1), default=3000, help="Most words of a new model.")
@click.option("--hidden", type=click.IntRange(3), default=384, help="LSTM width of a new model.")
@click.option(
    "--photo-passes", type=click.FloatRange(0, 10_000), default=8.0, help="Over --captions."
)
@click.option(
    "--layout-passes", type=click.FloatRange(0, 10_000), default=2.0, help="Over the layouts."
)
@click.option("--batch-size", type=click.IntRange(1), default=128, help="Captions a step.")
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    default=3e-3,
    help="AdamW's peak rate.",
)
@click.option(
    "--dropout", type=click.FloatRange(0, 1, max_open=True), default=0.2, help="After each LSTM."
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Fixes all randomness.")
@click.option("--half", is_flag=True, help="Save the weights in fp16.")
@click.option("--force", is_flag=True, help="Replace an existing checkpoint.")
@device_option
@threads_option
@version_option
@click.pass_context
def main(
    context: click.Context,
    captions: Path | None,
    photos: Path | None,
    layout_captions: Path | None,
    layout_boxes: Path | None,
    output: Path,
    init: str | None,
    words: int,
    hidden: int,
    photo_passes: float,
    layout_passes: float,
    batch_size: int,
    learning_rate: float,
    dropout: float,
    seed: int,
    half: bool,
    force: bool,
    device: str,
    threads: int | None,
) -> None:
    """Train a caption decoder. After a kill, the same command goes on where it stopped."""
    photo_data = _pair(captions, photos, "--captions and --photos")
    layout_data = _pair(layout_captions, layout_boxes, "--layout-captions and --layout-boxes")
    if not photo_data and not layout_data:
        raise click.UsageError("give --captions and --photos, or layouts, or both")
    for name in ("words", "hidden"):
        if init and context.get_parameter_source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name} is for a new model; --init brings its own")

    with needing_extra("export", "training"):
        import torch

        from gla.model.encoder import EncoderConfig
        from gla.training.job import Data, NewModel, train
        from gla.training.trainer import Schedule

        if threads:
            torch.set_num_threads(threads)
        # Denormal numbers appear as gradients fade, and slow a CPU many times over.
        torch.set_flush_denormal(True)
        train(
            Data(photo_data, layout_data),
            checkpoint_folder(init) if init else NewModel(EncoderConfig(), words, hidden),
            Schedule(photo_passes, layout_passes, batch_size, learning_rate, dropout, seed),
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
