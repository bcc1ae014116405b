"""Telling another architecture from the paper's decoder under other names.

Shapes decide, since names are the user's own. No name map can make such a model fit.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from gla.model.state_files import Tensors

_RECURRENT = re.compile(r"(.*)weight_(ih|hh)((?:_l\d+)?)")


class _Layer(NamedTuple):
    name: str
    inputs: int
    width: int
    gates: int


def other_architecture(tensors: Tensors) -> str | None:
    """What differs, or None if these may be the right tensors, or some of them, misnamed."""
    if any(re.search(r"_reverse$|weight_hr_l\d$", name) for name in tensors):
        return "its LSTM is bidirectional or has a proj_size; GLA's have one direction and none"
    layers = _recurrent_layers(tensors)
    if layers is None:
        return None
    if not layers:
        return (
            "it has no LSTM (no tensor is named or mapped to weight_ih), as a transformer has "
            "none; GLA has two"
        )
    if odd := next((layer for layer in layers if layer.gates != 4), None):
        kind = "a GRU" if odd.gates == 3 else "a plain RNN"
        return f"{odd.name} is {kind}, and GLA has two LSTM layers"
    if len(layers) == 1:
        return (
            f"it has one LSTM layer ({layers[0].name}), as Show, Attend and Tell does; GLA has "
            "two, the first for the word and the second for the attended features"
        )
    if any(name.endswith("weight_ih_l1") for name in tensors) or _takes_no_context(layers):
        return (
            "its layers form a stacked nn.LSTM, whose second takes only the first one's output; "
            "GLA's second also takes the attended features"
        )
    return _two_layers(layers, tensors) if len(layers) == 2 else None


def _recurrent_layers(tensors: Tensors) -> list[_Layer] | None:
    """None if one of them is incomplete or misshapen, which a list of misfits shows better."""
    shapes: dict[tuple[str, str], dict[str, tuple[int, ...]]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if found := _RECURRENT.fullmatch(name):
            shapes[found[1], found[3]][found[2]] = tuple(tensor.shape)
    layers = []
    for (prefix, _), pair in shapes.items():
        if {len(shape) for shape in pair.values()} != {2} or len(pair) != 2:
            return None
        (rows, inputs), (same, width) = pair["ih"], pair["hh"]
        if not 0 < rows == same or rows not in (width, 3 * width, 4 * width):
            return None
        layers.append(_Layer(prefix.rstrip(".") or "its layer", inputs, width, rows // width))
    return layers


def _takes_no_context(layers: list[_Layer]) -> bool:
    """Of two layers, GLA's second has more inputs than the first has outputs."""
    return len(layers) == 2 and (
        any(layer.name.endswith("lstm2") and layer.inputs == layer.width for layer in layers)
        or all(a.inputs <= b.width for a, b in (layers, layers[::-1]))
    )


def _two_layers(layers: list[_Layer], tensors: Tensors) -> str | None:
    second, first = sorted(layers, key=lambda layer: layer.inputs)
    if first.width != second.width:
        return (
            f"{first.name} is {first.width} wide and {second.name} {second.width}; GLA's two "
            "LSTMs are equally wide"
        )
    # The word embedding is one of the other matrices, and GLA's first LSTM takes its width.
    others = (t for name, t in tensors.items() if t.ndim == 2 and not _RECURRENT.fullmatch(name))
    widths = {matrix.shape[1] for matrix in others}
    if widths and second.inputs > second.width and widths.isdisjoint((first.inputs, second.inputs)):
        return (
            f"{first.name} takes {first.inputs} inputs and {second.name} {second.inputs}, and no "
            "embedding is that wide, as in Up-Down; GLA's first LSTM takes the word alone"
        )
    return None
