"""Options for reading caption files and for training, shared by gla-train and gla-bench."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from gla.cli.common import option_group
from gla.cli.encoder_options import encoder_settings
from gla.model.encoders.registry import ENCODER_NAMES, ENCODER_SETTINGS, encoder_config
from gla.training.presets import LEARNING_RATES

Record = TypeVar("Record")


class Finite(click.FloatRange):
    """NaN passes every comparison of a plain range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number", param, ctx)
        return number


def split_option(*names: str, default: str, purpose: str = "to read") -> Callable[[Any], Any]:
    def each_name(_: click.Context, __: click.Parameter, given: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for names in given for name in names.replace(",", " ").split())

    return click.option(
        *names,
        multiple=True,
        metavar="NAME,...",
        callback=each_name,
        show_default=default,
        help=f"The splits {purpose}, where the caption file has splits.",
    )


def passes_option(name: str, default: float, over: str) -> Callable[[Any], Any]:
    text = f"The number of passes (epochs) over {over}."
    return click.option(name, type=Finite(0, 10_000), metavar="N", default=default, help=text)


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def refuse_given(names: Iterable[str], reason: str) -> None:
    """A usage error if the user set any of the parameters `names`."""
    context, refused = click.get_current_context(), set(names)
    for parameter in context.command.params:
        if (name := parameter.name or "") in refused and is_given(name):
            is_option = isinstance(parameter, click.Option)
            raise click.UsageError(f"{parameter.opts[-1] if is_option else name.upper()} {reason}")


def record_of(kind: type[Record], options: Mapping[str, Any], **changes: Any) -> Record:
    """A dataclass whose fields are the options of their names."""
    names = options.keys() & inspect.signature(kind).parameters
    return kind(**{name: options[name] for name in names} | changes)


def new_model_of(options: Mapping[str, Any]) -> Any:
    from gla.training.recipe import NewModel  # it needs torch

    config = encoder_config(options["encoder"], **{n: options[n] for n in ENCODER_SETTINGS})
    return NewModel(config, options["words"], options["hidden"])


def use_threads(threads: int | None) -> None:
    import torch

    if threads:
        torch.set_num_threads(threads)
    # Denormal numbers appear as gradients fade, and slow a CPU many times over.
    torch.set_flush_denormal(True)


CAPTION_FORMATS = "COCO or Karpathy JSON, CSV, TSV, JSON lines, a Flickr token file or .txt files"
column_options = option_group(
    *(
        click.option(
            f"--{kind}-column",
            metavar="NAME|NUMBER",
            show_default="found from the headings",
            help=f"In a CSV, TSV or JSON lines file, the column that holds {holds}.",
        )
        for kind, holds in (("photo", "the photos' file names"), ("caption", "the captions"))
    )
)
most_photos_option = click.option(
    "--most-photos",
    type=click.IntRange(1),
    metavar="N",
    show_default="all",
    help="Take at most N of the training photos, those with the most captions first.",
)
MODEL_HEADINGS = {
    "--words": "A new model's decoder",
    "--encoder": "A new model's encoder",
    "--noun-rows": "The encoders on SigLIP",
    "--detector-kind": "The vgg16-frcnn encoder",
}
new_model_options = option_group(
    click.option(
        "--words",
        type=click.IntRange(1),
        metavar="N",
        default=3000,
        help="The most words in a new model's vocabulary; the commonest are taken.",
    ),
    click.option(
        "--hidden",
        type=click.IntRange(3),
        metavar="N",
        default=384,
        help="The width of a new model's LSTMs.",
    ),
    click.option(
        "--encoder",
        default="detr-dinov2",
        metavar="|".join(ENCODER_NAMES),
        help="A new model's frozen encoder. siglip-regions is the default model's, and vgg16-frcnn "
        "the paper's.",
    ),
    encoder_settings,
)
schedule_options = option_group(
    passes_option("--photo-passes", 8.0, over="the training photos"),
    click.option(
        "--batch-size",
        type=click.IntRange(1),
        metavar="N",
        default=128,
        help="The number of captions in one training step.",
    ),
    click.option(
        "--optimiser",
        "--optimizer",
        type=click.Choice(list(LEARNING_RATES), case_sensitive=False),
        show_default="sgd for the paper's variants, else adamw",
        help="The optimiser, which also sets how the learning rate decays.",
    ),
    click.option(
        "--learning-rate",
        type=Finite(0, min_open=True),
        metavar="RATE",
        show_default=", ".join(f"{rate} for {name}" for name, rate in LEARNING_RATES.items()),
        help="The peak learning rate.",
    ),
    click.option(
        "--dropout",
        type=Finite(0, 1, max_open=True),
        metavar="RATE",
        default=0.2,
        help="The dropout rate. Of the paper's variants, only those named Drop have dropout.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**32),
        metavar="N",
        default=0,
        help="The random seed of the first weights, the order of the data and dropout.",
    ),
)
