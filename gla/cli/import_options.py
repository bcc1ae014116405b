"""gla-export's options for a model from elsewhere. Each is a keyword of gla.export.export."""

from typing import Any

import click

from gla.cli.common import PATH
from gla.cli.encoder_options import encoder_settings, together
from gla.core.folded import ATTENDS_TO
from gla.core.search import MAX_BEAM, MAX_LENGTH


def _word_or_index(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


_TOKEN: dict[str, Any] = {"type": _word_or_index, "metavar": "WORD|INDEX"}
import_options = together(
    click.option(
        "--vocabulary", type=PATH, metavar="FILE", help="A state dict's words: a list, or JSON."
    ),
    click.option("--start-token", **_TOKEN, help="If it has no usual name, like <start>."),
    click.option("--end-token", **_TOKEN, help="If it has no usual name, like <end>."),
    click.option("--ban", **_TOKEN, multiple=True, help="Never write this token either."),
    click.option("--allow", **_TOKEN, multiple=True, help="Write this token, such as <unk>."),
    click.option(
        "--name-map", type=PATH, metavar="FILE", help="JSON, from your tensors' names to gla's."
    ),
    click.option("--entry", metavar="KEY", help="The state dict to take, of several in a file."),
    click.option("--attends-to", type=click.Choice(ATTENDS_TO), help="The rows that it looks at."),
    click.option(
        "--image-in-candidate/--no-image-in-candidate",
        default=None,
        help="Whether the context feeds layer 2's cell candidate, as in any nn.LSTM.",
    ),
    click.option(
        "--context-first", is_flag=True, default=None, help="Layer 2 takes [context, h1]."
    ),
    click.option(
        "--zero-missing-biases", is_flag=True, default=None, help="Some layers have bias=False."
    ),
    click.option(
        "--expect", type=PATH, metavar="FILE", help="Your own code's captions, which must be met."
    ),
    click.option(
        "--expect-beam", type=click.IntRange(1, MAX_BEAM), show_default="1 to 5", help="Their beam."
    ),
    click.option(
        "--expect-max-length",
        type=click.IntRange(1, MAX_LENGTH),
        show_default="20",
        help="Their most steps.",
    ),
    click.option(
        "--expect-length-penalty", type=float, show_default="0", help="Their length penalty."
    ),
    click.option(
        "--encoder",
        metavar="NAME",
        help="detr-dinov2, vgg16-frcnn, or your own as FILE.py:NAME or MODULE:NAME.",
    ),
    click.option(
        "--encoder-weights", type=PATH, metavar="FILE", help="The whole encoder's state dict."
    ),
    click.option("--labels", type=PATH, metavar="FILE", help="Class names, one a line, from 0."),
    encoder_settings,
)
