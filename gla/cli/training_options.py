"""Options for reading caption files and for training, shared by gla-train and gla-bench."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.core import ParameterSource

from gla.cli.encoder_options import encoder_settings, together
from gla.model.encoders.registry import ENCODER_NAMES
from gla.training.presets import LEARNING_RATES


class Finite(click.FloatRange):
    """NaN passes every comparison of a plain range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number", param, ctx)
        return number


def split_option(*names: str, default: str) -> Callable[[Any], Any]:
    def each_name(_: click.Context, __: click.Parameter, given: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for names in given for name in names.replace(",", " ").split())

    return click.option(
        *names,
        multiple=True,
        metavar="NAME,...",
        callback=each_name,
        show_default=default,
        help="The splits to read from a Karpathy split file.",
    )


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def refuse_given(names: Iterable[str], reason: str) -> None:
    """A usage error if the user set any of the parameters `names`."""
    context, refused = click.get_current_context(), set(names)
    for parameter in context.command.params:
        if (name := parameter.name or "") in refused and is_given(name):
            is_option = isinstance(parameter, click.Option)
            raise click.UsageError(f"{parameter.opts[-1] if is_option else name.upper()} {reason}")


def use_threads(threads: int | None) -> None:
    import torch

    if threads:
        torch.set_num_threads(threads)
    # Denormal numbers appear as gradients fade, and slow a CPU many times over.
    torch.set_flush_denormal(True)


PASSES = Finite(0, 10_000)
new_model_options = together(
    click.option(
        "--words",
        type=click.IntRange(1),
        default=3000,
        help="The largest vocabulary of a new model.",
    ),
    click.option(
        "--hidden", type=click.IntRange(3), default=384, help="The width of a new model's LSTMs."
    ),
    click.option(
        "--encoder",
        default="detr-dinov2",
        metavar="|".join(ENCODER_NAMES),
        help="A new model's encoder: that of coco-small, of the default model or of the paper.",
    ),
    encoder_settings,
)
schedule_options = together(
    click.option("--photo-passes", type=PASSES, default=8.0, help="Passes over --captions."),
    click.option(
        "--batch-size",
        type=click.IntRange(1),
        default=128,
        help="Captions in a step. With --init, a small data set gets fewer unless you give this.",
    ),
    click.option(
        "--optimiser",
        "--optimizer",
        type=click.Choice(list(LEARNING_RATES), case_sensitive=False),
        show_default="the paper's sgd for a preset, else adamw",
        help="The optimiser, which also sets how the learning rate decays.",
    ),
    click.option(
        "--learning-rate",
        type=Finite(0, min_open=True),
        show_default=", ".join(f"{rate} for {name}" for name, rate in LEARNING_RATES.items()),
        help="The peak learning rate. With --init, the default is a tenth of this.",
    ),
    click.option(
        "--dropout",
        type=Finite(0, 1, max_open=True),
        default=0.2,
        help="The dropout rate after each LSTM, or where a preset has dropout.",
    ),
    click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Fixes all randomness."),
)
