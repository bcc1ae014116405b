"""gla-train"""

from pathlib import Path
from typing import Any

import click

from gla.cli import fit_detector
from gla.cli.common import PATH, SETTINGS, Command, device_option, threads_option, version_option
from gla.cli.training_options import (
    MODEL_HEADINGS,
    Finite,
    column_options,
    is_given,
    most_photos_option,
    new_model_of,
    new_model_options,
    passes_option,
    record_of,
    refuse_given,
    schedule_options,
    split_option,
    use_threads,
)
from gla.core.shipped import checkpoint_folder
from gla.errors import needing_extra
from gla.model.encoders.registry import ENCODER_SETTINGS
from gla.training.presets import LEARNING_RATES, PRESETS, find_preset

FINE_TUNING_RATE_FACTOR, FINE_TUNING_HOLD_OUT = 0.1, 0.1
HEADINGS = {
    "--init": "To fine-tune a model",
    "--force": "The output",
    "--photo-column": "More about the photos and captions",
    "--text": "Captions without photos",
    "--preset": "Other kinds of training",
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
    "--init",
    metavar="CHECKPOINT|NAME",
    help="Start from this checkpoint or shipped model, such as default. Without it, a new model "
    "is trained.",
)
@click.option(
    "--captions",
    type=PATH,
    help="The photos' captions: CSV, TSV, JSON lines, COCO or Karpathy JSON, a Flickr token file, "
    "or a folder with a .txt file for each photo.",
)
@click.option("--photos", type=PATH, help="The folder of the photos to train on.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    help="The checkpoint folder to write, or with --fit-detector the .safetensors file.",
)
@click.option("--force", is_flag=True, help="Replace an existing checkpoint or detector.")
@click.option("--half", is_flag=True, help="Save a smaller checkpoint, with weights in fp16.")
@column_options
@split_option("--split", "splits", default="train,restval", purpose="to train on")
@most_photos_option
@click.option(
    "--hold-out",
    type=Finite(0, 0.9),
    metavar="FRACTION",
    show_default=f"{FINE_TUNING_HOLD_OUT} with --init or --fit-detector, else 0",
    help="The fraction of the photos, at most 1,000, that is kept out of training to choose the "
    "best pass or to score a detector.",
)
@click.option(
    "--boxes",
    type=PATH,
    help="The photos' boxes, as COCO instances JSON. --fit-detector learns them, and a detr-siglip "
    "model trains on them in place of running its detector.",
)
@click.option(
    "--new-words",
    type=click.IntRange(0),
    metavar="N",
    default=1000,
    help="With --init, the most words that join the vocabulary; the commonest are taken.",
)
@click.option(
    "--subjects",
    type=PATH,
    help="A caption file that lists, for other photos, the names that count for each one's "
    "subject. A siglip-regions model's confidence is fitted to them.",
)
@click.option("--subject-photos", type=PATH, help="The folder of the photos in --subjects.")
@click.option(
    "--text",
    "texts",
    type=PATH,
    multiple=True,
    help="Captions without photos, for a model on SigLIP: one a line, or any kind of caption "
    "file. May be repeated.",
)
@click.option("--nouns", type=PATH, help="Nouns, one a line, that SigLIP is to look for in photos.")
@passes_option("--text-passes", 2.0, over="--text and --nouns")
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
@passes_option("--layout-passes", 2.0, over="--layout-captions")
@click.option(
    "--preset",
    metavar="NAME",
    help=f"Train a variant from the paper: {', '.join(p.name for p in PRESETS)} (also named GLA).",
)
@click.option(
    "--self-critical",
    is_flag=True,
    help="With --init, reward the model's own captions for their CIDEr and for inventing nothing, "
    "in place of teaching it the given ones word by word.",
)
@click.option(
    "--fit-detector",
    is_flag=True,
    help="Train no captioner, but fit the detector of vgg16-frcnn, or of --encoder siglip-regions, "
    "to --boxes and --photos. --batch-size then counts photos and defaults to "
    f"{fit_detector.BATCH_SIZE}, and --learning-rate defaults to {fit_detector.LEARNING_RATE}.",
)
@schedule_options
@new_model_options
@device_option
@threads_option
@version_option
def main(**options: Any) -> None:
    """Train a caption decoder on a frozen encoder, or fit an object detector.

    After a kill, the same command goes on where it stopped.
    """
    if options.pop("fit_detector"):
        fit_detector.run(options)
        return
    options |= _data(options) | _schedule(options)
    with needing_extra("export", "training"):
        from gla.training.data import Data
        from gla.training.job import Job
        from gla.training.loop import Schedule

        use_threads(options["threads"])
        data, schedule = record_of(Data, options), record_of(Schedule, options)
        job = record_of(Job, options, data=data, schedule=schedule)
        if init := options["init"]:
            job.fine_tune(checkpoint_folder(init), options["new_words"])
        else:
            job.train(new_model_of(options))


def _data(options: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Data` that are not simply an option's value."""
    if (captions := options["captions"]) and captions.is_dir():
        options["photos"] = options["photos"] or captions
    photos = _pair(options, "captions", "photos")
    layouts = _pair(options, "layout_captions", "layout_boxes")
    if not (photos or layouts or options["texts"]):
        raise click.UsageError("give --captions and --photos, or --layout-captions, or --text")
    of_photos = "splits", "photo_column", "caption_column", "most_photos"
    if not photos:
        refuse_given([*of_photos, "hold_out", "boxes"], "is for --captions")
    usual_hold_out = FINE_TUNING_HOLD_OUT if options["init"] else 0.0
    return {
        "photos": photos,
        "layouts": layouts,
        "photo_boxes": options["boxes"],
        "subjects": _pair(options, "subjects", "subject_photos"),
        "hold_out": options["hold_out"] if is_given("hold_out") else usual_hold_out,
    }


def _schedule(options: dict[str, Any]) -> dict[str, Any]:
    """Those of `Schedule`. Fine-tuning takes a lower rate, and batches that suit its data."""
    if init := options["init"]:
        new = "words", "hidden", "encoder", *ENCODER_SETTINGS
        refuse_given(new, "is for a new model; --init brings its own")
    else:
        refuse_given(["new_words"], "is for --init; --words sets a new model's vocabulary")
        refuse_given(["self_critical"], "is for --init, since it improves a trained model")
    preset = None if options["preset"] is None else find_preset(options["preset"])
    if preset and not preset.dropout_after and options["dropout"]:
        refuse_given(["dropout"], f"has no place in {preset.name}; the Drop presets have it")
    optimiser = options["optimiser"] or ("sgd" if preset else "adamw")
    usual_rate = LEARNING_RATES[optimiser] * (FINE_TUNING_RATE_FACTOR if init else 1)
    return {
        "text_passes": options["text_passes"] if options["texts"] or options["nouns"] else 0.0,
        "batch_size": 0 if init and not is_given("batch_size") else options["batch_size"],
        "learning_rate": options["learning_rate"] or usual_rate,
        "optimiser": optimiser,
        "preset": preset,
    }


def _pair(options: dict[str, Any], *names: str) -> tuple[Path, ...] | None:
    paths = tuple(options[name] for name in names)
    if any(paths) and not all(paths):
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in names)
        raise click.UsageError(f"{flags} go together")
    return paths if all(paths) else None
