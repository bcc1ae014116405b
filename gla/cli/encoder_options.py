"""The options that set up an encoder. Each arrives under its setting's name, None if unset."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from gla.cli.common import option_group
from gla.model.encoders.registry import ENCODER_SETTINGS

Function = TypeVar("Function", bound=Callable[..., Any])


def _numbers(text: str) -> tuple[float, ...]:
    try:  # brackets and spaces come with a list that is pasted from Python
        return tuple(map(float, re.split(r"[\s,]+", text.strip("[]() "))))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not numbers with commas between them") from None


_TYPES: dict[object, Any] = {int: click.IntRange(1), str: str, tuple[float, ...]: _numbers}
_MAY_BE_0 = ("objects", "noun_rows")
_FLAGS = {
    setting.name: click.option(
        f"--{setting.name.replace('_', '-')}",
        type=click.IntRange(0) if setting.name in _MAY_BE_0 else _TYPES.get(setting.type, float),
        **setting.metadata,
    )
    for setting in ENCODER_SETTINGS.values()
}
encoder_settings = option_group(*_FLAGS.values())
