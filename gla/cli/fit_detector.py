"""gla-train --fit-detector"""

import pkgutil
from collections.abc import Mapping
from typing import Any

import click

from gla.cli.training_options import is_given, refuse_given, use_threads
from gla.core.outputs import check_output_file
from gla.errors import needing_extra
from gla.model.encoders.configs import FasterRcnnConfig
from gla.model.encoders.registry import ENCODERS, encoder_config, encoder_kind

BATCH_SIZE, LEARNING_RATE, HOLD_OUT = 8, 5e-4, 0.1
_ENCODER_SETTINGS = (
    *("scene", "scene_size", "image_size", "anchor_sizes", "anchor_ratios", "proposals"),
    *("candidates", "mean", "std", "channel_order", "pixel_range"),
)
_OTHER_OPTIONS = (
    *("output", "encoder", "boxes", "photos", "most_photos", "hold_out", "photo_passes"),
    *("batch_size", "learning_rate", "seed", "force", "device", "threads"),
)


def run(options: Mapping[str, Any]) -> None:
    """`options` are all of gla-train's, by name."""
    refuse_given(
        options.keys() - {*_ENCODER_SETTINGS, *_OTHER_OPTIONS}, "does not go with --fit-detector"
    )
    name = options["encoder"] if is_given("encoder") else FasterRcnnConfig.name
    if not (fitter := encoder_kind(name).detector_fitter):
        fitted = " or ".join(name for name, kind in ENCODERS.items() if kind.detector_fitter)
        raise click.UsageError(f"--fit-detector is for --encoder {fitted}")
    if not (options["boxes"] and options["photos"]):
        raise click.UsageError("--fit-detector needs --boxes and --photos")
    if not options["photo_passes"]:
        raise click.UsageError("--fit-detector needs --photo-passes above 0")
    config = encoder_config(name, **{setting: options[setting] for setting in _ENCODER_SETTINGS})
    output, force = options["output"], options["force"]
    if output.suffix != ".safetensors" or output.is_dir():
        raise click.UsageError(f"{output}: a detector is one file; give -o NAME.safetensors")
    check_output_file(output, force=force, inputs=[options["boxes"], config.scene])

    with needing_extra("export", "fitting a detector"):
        from gla.training.boxed_photos import DetectorJob
        from gla.training.data import Data
        from gla.training.loop import Schedule, choose_device

        use_threads(options["threads"])
        device = choose_device(options["device"])
        hold_out = options["hold_out"] if is_given("hold_out") else HOLD_OUT
        photos = options["boxes"], options["photos"]
        data = Data(photos=photos, hold_out=hold_out, most_photos=options["most_photos"])
        schedule = Schedule(
            photo_passes=options["photo_passes"],
            batch_size=options["batch_size"] if is_given("batch_size") else BATCH_SIZE,
            learning_rate=options["learning_rate"] or LEARNING_RATE,
            seed=options["seed"],
        )
        job = DetectorJob(data, output, force)
        pkgutil.resolve_name(fitter)(job, config, schedule, device)
    if job.ap50 is not None:
        click.echo(f"AP50 {job.ap50:.1f} on {len(job.held_out)} held-out photos")
