"""The variants of the paper's Tables 1 to 3, and the optimisers that train them."""

import re
from dataclasses import dataclass
from typing import Literal

from gla.errors import OptionError

LEARNING_RATES = {"adamw": 3e-3, "sgd": 0.01}  # each optimiser's default; "sgd" is the paper's


@dataclass(frozen=True)
class Preset:
    name: str
    attends_to: Literal["all", "global", "local"]
    emb: bool  # a linear layer narrows the attended feature to the LSTMs' width
    dropout_after: tuple[int, ...] = ()  # LSTM layers


PRESETS = (
    Preset("GloFeat", "global", emb=False),
    Preset("LocAtt", "local", emb=False),
    Preset("GloLocAtt", "all", emb=False),
    Preset("GloLocAttEmb", "all", emb=True),
    Preset("GloLocAttEmb+OneDrop", "all", emb=True, dropout_after=(2,)),
    Preset("GloLocAttEmb+TwoDrop", "all", emb=True, dropout_after=(1, 2)),
)
GLA = PRESETS[-1]  # Table 3's name for it
END_TO_END = "GLA+Head"  # the paper's future work: the captions' loss trains the detector too


def find_preset(name: str) -> Preset:
    """Case and punctuation do not matter, so gloLocAtt+emb is GloLocAttEmb."""
    known = {_letters(preset.name): preset for preset in PRESETS} | {"gla": GLA}
    if _letters(name) not in known:
        names = ", ".join(preset.name for preset in PRESETS)
        raise OptionError(f"there is no preset {name!r}; there are {names} and GLA")
    return known[_letters(name)]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
