"""gla-train --fit-detector"""

from collections.abc import Mapping
from typing import Any

import click

from gla.cli.training_options import is_given, refuse_given, use_threads
from gla.errors import needing_extra
from gla.model.encoder_configs import FasterRcnnConfig, encoder_config

BATCH_SIZE, LEARNING_RATE, HOLD_OUT = 8, 5e-4, 0.1
_ENCODER_SETTINGS = (
    *("scene", "image_size", "anchor_sizes", "anchor_ratios", "proposals", "candidates"),
    *("mean", "std", "channel_order", "pixel_range"),
)
_OTHER_OPTIONS = (
    *("output", "boxes", "photos", "most_photos", "hold_out", "photo_passes"),
    *("batch_size", "learning_rate", "seed", "force", "device", "threads"),
)


def run(options: Mapping[str, Any]) -> None:
    """`options` are all of gla-train's, by name."""
    taken = {*_ENCODER_SETTINGS, *_OTHER_OPTIONS}
    if options["encoder"] == FasterRcnnConfig.name:
        taken.add("encoder")
    refuse_given(options.keys() - taken, "does not go with --fit-detector")
    if not (options["boxes"] and options["photos"]):
        raise click.UsageError("--fit-detector needs --boxes and --photos")
    if not options["photo_passes"]:
        raise click.UsageError("--fit-detector needs --photo-passes above 0")
    config = encoder_config(FasterRcnnConfig.name, **{n: options[n] for n in _ENCODER_SETTINGS})
    assert isinstance(config, FasterRcnnConfig)
    hold_out = options["hold_out"] if is_given("hold_out") else HOLD_OUT
    batch_size = options["batch_size"] if is_given("batch_size") else BATCH_SIZE
    rate = options["learning_rate"] or LEARNING_RATE

    with needing_extra("export", "fitting a detector"):
        from gla.training.detector.job import fit_detector
        from gla.training.detector.photos import DetectorData
        from gla.training.detector.steps import DetectorSchedule

        use_threads(options["threads"])
        report = fit_detector(
            DetectorData(options["boxes"], options["photos"], hold_out, options["most_photos"]),
            config,
            DetectorSchedule(options["photo_passes"], batch_size, rate, options["seed"]),
            options["output"],
            device=options["device"],
            force=options["force"],
        )
    if report["ap50"] is not None:
        click.echo(f"AP50 {report['ap50']:.1f} on {report['held_out']} held-out photos")
