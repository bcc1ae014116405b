"""Telling another architecture from the paper's decoder under other names.

Shapes decide, since names are the user's own. No name map can make such a model fit.
"""

from collections.abc import Sequence

from gla.importing.misfits import Named


def other_architecture(tensors: Sequence[Named]) -> str | None:
    """What differs, or None if these may be the right tensors, or some of them, misnamed."""
    if any(name.endswith(("_reverse", "weight_hr_l0", "weight_ih_l1")) for name, _ in tensors):
        return "its nn.LSTM is stacked, bidirectional or has a proj_size, and GLA's two are plain"
    matrices = [(name, t.shape) for name, t in tensors if t.ndim == 2 and t.numel()]
    states = sorted(shape for name, shape in matrices if "weight_hh" in name)  # [gates * H, H]
    inputs = sorted(shape for name, shape in matrices if "weight_ih" in name)  # [gates * H, I]
    gates = {rows / width for rows, width in states}
    if [rows for rows, _ in states] != [rows for rows, _ in inputs] or gates - {1, 3, 4}:
        return None  # a layer is incomplete or misshapen, which a list of misfits shows better
    if not states:
        return "it has no LSTM (no tensor is named or mapped to weight_ih), as in a transformer"
    if gates != {4}:
        return "it has a GRU or a plain RNN, and GLA has two LSTMs"
    if len(states) == 1:
        return "it has one LSTM, as Show, Attend and Tell does, and GLA has two"
    if len(states) > 2:
        return None  # it may be two models
    (_, width), (_, other_width) = states
    if width != other_width:
        return f"its LSTMs are {width} and {other_width} wide, and GLA's are equally wide"
    sizes = {size for _, size in inputs}
    if max(sizes) <= width:
        return "its LSTMs are stacked, and GLA's second also takes the attended features"
    # The word embedding is one of the other matrices, and GLA's first LSTM takes its width.
    others = {size for name, (_, size) in matrices if "weight_ih" not in name}
    if min(sizes) > width and sizes.isdisjoint(others):
        return "neither of its LSTMs takes the word alone, as in Up-Down; GLA's first one does"
    return None
