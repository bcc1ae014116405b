"""gla-export's options for a model from elsewhere. Each is a keyword of gla.export.export."""

from typing import Any

import click

from gla.cli.common import PATH
from gla.cli.encoder_options import encoder_settings, together
from gla.core.folded import ATTENDS_TO
from gla.core.search import MAX_BEAM, MAX_LENGTH
from gla.model.encoders.registry import ENCODER_NAMES


def _word_or_index(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


_TOKEN: dict[str, Any] = {"type": _word_or_index, "metavar": "WORD|INDEX"}
import_options = together(
    click.option(
        "--vocabulary",
        type=PATH,
        metavar="FILE",
        help="The words of a state dict's model: one a line, or JSON.",
    ),
    click.option(
        "--start-token", **_TOKEN, help="The start token, if it has no usual name like <start>."
    ),
    click.option(
        "--end-token", **_TOKEN, help="The end token, if it has no usual name like <end>."
    ),
    click.option(
        "--ban", **_TOKEN, multiple=True, help="Never write this token, as with <pad> and <unk>."
    ),
    click.option(
        "--allow", **_TOKEN, multiple=True, help="Let captions hold this token, such as <unk>."
    ),
    click.option(
        "--name-map", type=PATH, metavar="FILE", help="JSON that maps your tensors' names to gla's."
    ),
    click.option("--entry", metavar="KEY", help="The state dict to take, if the file has several."),
    click.option(
        "--attends-to",
        type=click.Choice(ATTENDS_TO),
        help="Whether the decoder attends to the scene (global), the objects (local) or all rows.",
    ),
    click.option(
        "--image-in-candidate/--no-image-in-candidate",
        default=None,
        help="Whether the context feeds the second LSTM's cell candidate, as in any nn.LSTM.",
    ),
    click.option(
        "--context-first",
        is_flag=True,
        default=None,
        help="The second LSTM takes [context, h1], and not [h1, context].",
    ),
    click.option(
        "--zero-missing-biases",
        is_flag=True,
        default=None,
        help="Take missing biases as zero, for layers that have bias=False.",
    ),
    click.option(
        "--expect",
        type=PATH,
        metavar="FILE",
        help="Captions from your own code, which the imported model must reproduce.",
    ),
    click.option(
        "--expect-beam",
        type=click.IntRange(1, MAX_BEAM),
        show_default="any from 1 to 5",
        help="The beam size that gave the --expect captions.",
    ),
    click.option(
        "--expect-max-length",
        type=click.IntRange(1, MAX_LENGTH),
        show_default="20",
        help="The step limit of the search that gave the --expect captions.",
    ),
    click.option(
        "--expect-length-penalty",
        type=float,
        show_default="0",
        help="The length penalty of the search that gave the --expect captions.",
    ),
    click.option(
        "--encoder",
        metavar="NAME",
        help=f"The encoder's architecture: {', '.join(ENCODER_NAMES)}, or your own as "
        "FILE.py:NAME or MODULE:NAME.",
    ),
    click.option(
        "--encoder-weights", type=PATH, metavar="FILE", help="A state dict of the whole encoder."
    ),
    click.option(
        "--labels",
        type=PATH,
        metavar="FILE",
        help="The detector's class names, one a line, from class 0.",
    ),
    encoder_settings,
)
