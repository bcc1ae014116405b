"""The options that describe a model from elsewhere. Each is a keyword of gla.export.export."""

from pathlib import Path
from typing import Any

import click

from gla.cli.common import option_group
from gla.cli.encoder_options import encoder_settings
from gla.core.folded import ATTENDS_TO
from gla.core.search import MAX_BEAM, MAX_LENGTH
from gla.model.encoders.registry import ENCODER_NAMES


def _word_or_index(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


MODEL_HEADINGS = {
    "--vocabulary": "Vocabulary of a state dict",
    "--name-map": "Decoder of a state dict",
    "--encoder": "Encoder",
}
_FILE = click.Path(dir_okay=False, path_type=Path)
_TOKEN: dict[str, Any] = {"type": _word_or_index, "metavar": "WORD|INDEX"}
model_options = option_group(
    click.option(
        "--vocabulary",
        type=_FILE,
        help="The model's words in the order of their indices: one a line, or a JSON list or "
        "mapping.",
    ),
    click.option(
        "--start-token",
        **_TOKEN,
        help="The token that starts a caption, if its name is not a usual one such as <start> "
        "or <bos>.",
    ),
    click.option(
        "--end-token",
        **_TOKEN,
        help="The token that ends a caption, if its name is not a usual one such as <end> or "
        "<eos>.",
    ),
    click.option(
        "--ban",
        **_TOKEN,
        multiple=True,
        help="Keep this token out of captions, as <pad> and <unk> are. Repeat the flag for more.",
    ),
    click.option(
        "--allow",
        **_TOKEN,
        multiple=True,
        help="Let captions hold a token that is normally kept out, such as <unk>. Repeat the "
        "flag for more.",
    ),
    click.option(
        "--name-map",
        type=_FILE,
        help="A JSON object that maps your layers' or tensors' names to gla's.",
    ),
    click.option(
        "--entry",
        metavar="KEY",
        help="The key of the state dict to export, if the file holds several, such as ema.",
    ),
    click.option(
        "--attends-to",
        type=click.Choice(ATTENDS_TO),
        help="Which features the decoder attends to: the whole scene (global), the objects "
        "(local) or both (all).",
    ),
    click.option(
        "--image-in-candidate/--no-image-in-candidate",
        default=None,
        help="Whether the attended features feed the second LSTM's cell candidate as well as "
        "its gates. They do in any nn.LSTM, and by default.",
    ),
    click.option(
        "--context-first",
        is_flag=True,
        default=None,
        help="The second LSTM's input has the attended features before the first LSTM's "
        "output, and not after it.",
    ),
    click.option(
        "--zero-missing-biases",
        is_flag=True,
        default=None,
        help="Take missing biases as zero, for layers that have bias=False.",
    ),
    click.option(
        "--encoder",
        metavar="NAME",
        help=f"The encoder's architecture: {', '.join(ENCODER_NAMES)}, or your own as "
        "FILE.py:NAME or MODULE:NAME.",
    ),
    click.option(
        "--encoder-weights",
        type=_FILE,
        help="A state dict with the weights of the whole encoder.",
    ),
    click.option(
        "--labels",
        type=_FILE,
        help="A file of the detector's class names, one a line, starting at class 0.",
    ),
    encoder_settings,
)
expect_options = option_group(
    click.option(
        "--expect",
        type=_FILE,
        help="A file of photos and the captions that your own code gave them. The export fails "
        "unless the imported model gives the same.",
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
)
import_options = option_group(model_options, expect_options)


def pop_model_options(options: dict[str, Any]) -> dict[str, Any]:
    """Moves the values of `model_options` out of a command's, as keywords for `load_model`."""
    own = click.command()(model_options(lambda: None)).params
    return {option.name: options.pop(option.name) for option in own if option.name}
