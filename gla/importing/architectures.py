"""Telling another architecture from the paper's decoder under other names.

Shapes decide, since names are the user's own. No name map can make such a model fit.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from gla.model.state_files import Tensors

_RECURRENT = re.compile(r"(.*)weight_(ih|hh)((?:_l\d+)?)")
_TRANSFORMER = re.compile(r"in_proj_weight|[qk]_proj|qkv|c_attn|self_attn|attention\.self")
_INITIAL_STATE = re.compile(r"(^|\.)(init_?(h|c|hidden|cell|state)|[hc]_?0|[hc]_init)(\.|$)")
_CONTEXT_GATE = re.compile(r"(^|\.)(f_beta|beta|gate)\.weight$")
_EMBEDDING = re.compile(r"emb|word|wte", re.I)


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
        if any(map(_TRANSFORMER.search, tensors)):
            return "it is a transformer, and GLA has two LSTM layers"
        return "it has no LSTM (no tensor is named or mapped to weight_ih), and GLA has two"
    if odd := next((layer for layer in layers if layer.gates != 4), None):
        kind = "a GRU" if odd.gates == 3 else "a plain RNN"
        return f"{odd.name} is {kind}, and GLA has two LSTM layers"
    if len(layers) == 1:
        return _one_layer(layers[0], tensors)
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
        match pair:
            case {"ih": (rows, inputs), "hh": (same, width)} if 0 < rows == same and rows in (
                width,
                3 * width,
                4 * width,
            ):
                layers.append(
                    _Layer(prefix.rstrip(".") or "its layer", inputs, width, rows // width)
                )
            case _:
                return None
    return layers


def _takes_no_context(layers: list[_Layer]) -> bool:
    """Of two layers, GLA's second has more inputs than the first has outputs."""
    return len(layers) == 2 and (
        any(layer.name.endswith("lstm2") and layer.inputs == layer.width for layer in layers)
        or all(a.inputs <= b.width for a, b in (layers, layers[::-1]))
    )


def _one_layer(layer: _Layer, tensors: Tensors) -> str:
    parts = [f"one LSTM layer ({layer.name})"]
    for what, pattern in (
        ("a learned initial state", _INITIAL_STATE),
        ("a gate on the context", _CONTEXT_GATE),
    ):
        if name := next(filter(pattern.search, tensors), None):
            parts.append(f"{what} ({name.removesuffix('.weight')})")
    return (
        f"it has {' and '.join(parts)}{', as in Show, Attend and Tell' if parts[1:] else ''}; GLA "
        "has two, the first for the word and the second for the attended features, and both start "
        "from zeros"
    )


def _two_layers(layers: list[_Layer], tensors: Tensors) -> str | None:
    second, first = sorted(layers, key=lambda layer: layer.inputs)
    if first.width != second.width:
        return (
            f"{first.name} is {first.width} wide and {second.name} {second.width}; GLA's two "
            "LSTMs are equally wide"
        )
    words = _embedding_widths(tensors, first.width)
    reads_the_word_alone = any(layer.inputs in words for layer in layers)
    if words and not reads_the_word_alone and first.inputs > words[0] + first.width:
        return (
            f"{first.name} takes {first.inputs} inputs, so more than the word's {words[0]}, as "
            "Up-Down's attention LSTM also takes the image and the other layer's state; GLA's "
            "first LSTM takes the word alone"
        )
    return None


def _embedding_widths(tensors: Tensors, hidden_width: int) -> list[int]:
    """Of the matrices that have as many rows as a possible output layer, the likeliest first."""
    matrices = {
        name: tensor.shape
        for name, tensor in tensors.items()
        if tensor.ndim == 2 and tensor.shape[1] > 1 and not _RECURRENT.fullmatch(name)
    }
    outputs: dict[int, set[str]] = defaultdict(set)
    for name, (rows, columns) in matrices.items():
        if columns == hidden_width:
            outputs[rows].add(name)
    ranked = [
        (bool(_EMBEDDING.search(name)), rows, columns)
        for name, (rows, columns) in matrices.items()
        if outputs[rows] - {name}
    ]
    return [columns for _, _, columns in sorted(ranked, reverse=True)]
