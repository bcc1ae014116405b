"""The flags of beam search, one for each field of `SearchOptions`."""

from collections.abc import Callable
from typing import Any

import click

from gla.cli.common import option_group
from gla.core.search import MAX_BEAM, MAX_LENGTH


def _gather(context: click.Context, option: click.Parameter, value: object) -> None:
    """The flags that were given reach the command as one dict, named `search`."""
    search = context.params.setdefault("search", {})
    if value not in (None, ()):
        search[option.name] = value


def _flag(*names: str, usual: object = None, **attributes: Any) -> Callable[[Any], Any]:
    shown = usual is not None and f"the model's, or {usual}"
    attributes |= {"callback": _gather, "expose_value": False, "show_default": shown}
    return click.option(*names, **attributes)


search_options = option_group(
    _flag(
        "--beam",
        "beam_size",
        usual=3,
        type=click.IntRange(1, MAX_BEAM),
        help="How many hypotheses the beam search keeps at each step.",
    ),
    _flag(
        "--min-length",
        usual=1,
        type=click.IntRange(0, MAX_LENGTH),
        help="The fewest words in a caption.",
    ),
    _flag(
        "--max-length",
        usual=20,
        type=click.IntRange(1, MAX_LENGTH),
        help="The most words in a caption; a longer one is cut off.",
    ),
    _flag(
        "--length-penalty",
        usual=0,
        type=click.FloatRange(-10, 10),
        metavar="P",
        help="Rank captions by log-probability / length ** P, so a larger P favours longer ones.",
    ),
    _flag(
        "--n-best",
        usual="the whole beam",
        type=click.IntRange(1, MAX_BEAM),
        help="How many captions to keep for a photo, counting the best one and its runners-up.",
    ),
    _flag(
        "--no-repeat-ngram-size",
        usual=0,
        type=click.IntRange(0, MAX_LENGTH),
        metavar="N",
        help="Let no run of N words occur twice in a caption; 0 allows any repeat.",
    ),
    _flag("--prefix", metavar="TEXT", help="Start every caption with these words."),
    _flag(
        "--ban",
        "banned_words",
        multiple=True,
        metavar="WORD",
        help="Never write this word. Repeat the flag for more words, and for plurals.",
    ),
)
