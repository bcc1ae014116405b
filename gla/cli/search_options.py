"""The flags of beam search, one for each field of `SearchOptions`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from gla.core.search import MAX_BEAM, MAX_LENGTH, OPTION_NAMES


def _flag(flag: str, name: str, usual: object, **attributes: Any) -> Callable[[Any], Any]:
    return click.option(flag, name, show_default=f"the model's, or {usual}", **attributes)


_FLAGS = (
    _flag(
        "--beam",
        "beam_size",
        3,
        type=click.IntRange(1, MAX_BEAM),
        help="How many hypotheses the beam search keeps at each step.",
    ),
    _flag(
        "--min-length",
        "min_length",
        1,
        type=click.IntRange(0, MAX_LENGTH),
        help="The fewest words in a caption.",
    ),
    _flag(
        "--max-length",
        "max_length",
        20,
        type=click.IntRange(1, MAX_LENGTH),
        help="The most words in a caption; a longer one is cut off.",
    ),
    _flag(
        "--length-penalty",
        "length_penalty",
        0,
        type=click.FloatRange(-10, 10),
        metavar="P",
        help="Rank captions by log-probability / length ** P, so that a larger P favours "
        "longer ones.",
    ),
    _flag(
        "--n-best",
        "n_best",
        "the whole beam",
        type=click.IntRange(1, MAX_BEAM),
        help="How many captions to keep for a photo, counting the best one and its runners-up.",
    ),
    _flag(
        "--no-repeat-ngram-size",
        "no_repeat_ngram_size",
        0,
        type=click.IntRange(0, MAX_LENGTH),
        metavar="N",
        help="Let no run of N words occur twice in a caption; 0 allows any repeat.",
    ),
    click.option("--prefix", metavar="TEXT", help="Start every caption with these words."),
    click.option(
        "--ban",
        "banned_words",
        multiple=True,
        metavar="WORD",
        help="Never write this word. Repeat the flag for more words, and for plurals.",
    ),
)


def search_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags. Those that were given reach `command` as one dict, named `search`."""

    @functools.wraps(command)
    def with_search(*arguments: Any, **flags: Any) -> Any:
        given = {name: flags.pop(name) for name in OPTION_NAMES}
        search = {name: value for name, value in given.items() if value not in (None, ())}
        return command(*arguments, search=search, **flags)

    for flag in reversed(_FLAGS):
        with_search = flag(with_search)
    return with_search
