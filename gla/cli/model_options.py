"""The flags that gla-caption and gla-serve share: the model, its search, and what runs it."""

import click

from gla.cli.common import PATH, backend_options, device_option, option_group, threads_option
from gla.cli.search_options import search_options
from gla.core.folded import MATRIX_TYPES
from gla.core.shipped import DEFAULT_MODEL, MODEL_NAMES
from gla.runtime.settings import MAX_BATCH

_model = click.option(
    "--model",
    type=click.Choice(["default", *MODEL_NAMES]),
    show_default=DEFAULT_MODEL,
    help="Run this model, which ships with gla. Its first run downloads pretrained weights.",
)
_precision = click.option(
    "--precision",
    type=click.Choice(list(MATRIX_TYPES)),
    show_default="int8 on a CPU, fp16 on a GPU",
    help="The precision in which to run a shipped model. A --bundle has a fixed precision.",
)
_bundle = click.option(
    "--bundle",
    type=PATH,
    metavar="DIR",
    show_default="$GLA_BUNDLE, if it is set",
    help="Run this bundle (a model folder from gla-export or gla-fetch), and not a shipped model.",
)
batch_size_option = click.option(
    "--batch-size",
    type=click.IntRange(1, MAX_BATCH),
    show_default="4 on a CPU, 32 on a GPU",
    help="How many photos are encoded at once.",
)
_hardware = option_group(device_option, backend_options, batch_size_option, threads_option)
# Adds the arguments of `Captioner`, and `search`.
captioner_options = option_group(_model, _precision, _bundle, search_options, _hardware)
CAPTIONER_HEADINGS = {"--model": "Model", "--beam": "Beam search", "--device": "Hardware"}
