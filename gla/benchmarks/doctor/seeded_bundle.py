"""A small bundle of seeded weights, whose graphs are written out here so that none is traced."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from safetensors.numpy import save_file

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.writer import seal
from gla.core.folded import MATRIX_TYPES, DecoderShape
from gla.core.vocabulary import Vocabulary
from gla.version import PREPROCESSING

# Several panels of each kind, and deep enough that the CUDA kernels reuse their stages.
V, F, D, E, H, A = 203, 4, 72, 24, 136, 40
SHAPE = DecoderShape(V, F, D, E, H, A, context_width=0, attends_to="all")
SIDE = 4 * F

# A row is a stripe of the photo. The mask is exact, so that rounding never changes it.
_ENCODER = f"""
encoder (uint8[batch, {SIDE}, {SIDE}, 3] pixels) => (
    float[batch, {F}, {D}] features, bool[batch, {F}] mask, float[batch, {F - 1}, 4] boxes,
    int64[batch, {F - 1}] labels, float[batch, {F - 1}] scores
) <
    float middle = {{128}}, float dark = {{64}}, int64 zero = {{0}}, int64[1] rows_axis = {{2}},
    int64[{F}] stripes = {{0, 4, 8, 12}}, int64[2] first = {{1, 0}}, int64[2] last = {{{F}, 4}},
    int64[2] axes = {{1, 2}}
> {{
    levels = Cast <to = 1> (pixels)
    planes = Transpose <perm = [0, 3, 1, 2]> (levels)
    centred = Sub (planes, middle)
    image = Cast <to = PRECISION> (centred)
    convolved = Conv <strides = [4, 4]> (image, kernel)
    flat = Squeeze (convolved, rows_axis)
    rows = Transpose <perm = [0, 2, 1]> (flat)
    normalised = LayerNormalization (rows, gain)
    features = Cast <to = 1> (normalised)
    red = Gather <axis = 1> (planes, zero)
    top = Gather <axis = 1> (red, zero)
    corners = Gather <axis = 1> (top, stripes)
    mask = Greater (corners, dark)
    objects = Slice (features, first, last, axes)
    boxes = Sigmoid (objects)
    labels = ArgMax <axis = 2, keepdims = 0> (boxes)
    scores = ReduceMax <keepdims = 0> (boxes, rows_axis)
}}
"""

_MEMORY = f"float[batch, {F}, {D}] rows, float[batch, {F}, {A}] keys, bool[batch, {F}] visible"
_PREPARE = f"""
prepare (float[batch, {F}, {D}] features, bool[batch, {F}] mask) => ({_MEMORY}) {{
    rows = Identity (features)
    visible = Identity (mask)
    product = MatMul (features, to_keys)
    keys = Add (product, keys_bias)
}}
"""


def _lstm(layer: int) -> str:
    return """
    gates# = Gemm <transB = 1> (h#, recurrence#, input#)
    i#, f#, g#, o# = Split <axis = 1, num_outputs = 4> (gates#)
    admitted# = Sigmoid (i#)
    kept# = Sigmoid (f#)
    candidate# = Tanh (g#)
    shown# = Sigmoid (o#)
    old# = Mul (kept#, c#)
    new# = Mul (admitted#, candidate#)
    next_c# = Add (old#, new#)
    squashed# = Tanh (next_c#)
    next_h# = Mul (shown#, squashed#)
    """.replace("#", str(layer))


def _state(prefix: str) -> str:
    return ", ".join(f"float[batch, {H}] {prefix}{name}" for name in names.DECODER_STATE)


_STEP = f"""
step (int64[batch] words, {_state("")}, {_MEMORY}) => (
    float[batch, {V}] log_probabilities, float[batch, {F}] attention, {_state("next_")}
) <float hidden = {{-1e30}}, int64[1] rows_axis = {{1}}> {{
    embedded = Gather (embedding, words)
    input1 = Gemm <transB = 1> (embedded, word_gates, word_gates_bias)
    {_lstm(1)}
    query = Gemm <transB = 1> (h2, to_query)
    queries = Unsqueeze (query, rows_axis)
    sums = Add (keys, queries)
    squashed = Tanh (sums)
    relevance = MatMul (squashed, attention_score)
    masked = Where (visible, relevance, hidden)
    attention = Softmax (masked)
    context = Einsum <equation = "bf,bfd->bd"> (attention, rows)
    from_context = Gemm <transB = 1> (context, context_gates, context_gates_bias)
    input2 = Gemm <transB = 1> (next_h1, to_layer2, from_context)
    {_lstm(2)}
    logits = Gemm <transB = 1> (next_h2, to_logits, logits_bias)
    log_probabilities = LogSoftmax (logits)
}}
"""

Tensors = dict[str, NDArray[Any]]


def seeded_photos(count: int) -> NDArray[np.uint8]:
    pixels = np.random.default_rng(1).integers(256, size=(count, SIDE, SIDE, 3), dtype=np.uint8)
    pixels[:, 0, 0] = 255  # the scene is never masked
    return pixels


def write_seeded_bundle(folder: Path, precision: str) -> None:
    """fp32 and fp16 have the same weights, and in both the decoder's graphs are fp32."""
    random, dtype = np.random.default_rng(0), MATRIX_TYPES[precision]

    def draw(shape: tuple[int, ...], spread: float) -> NDArray[np.float32]:
        return (random.standard_normal(shape) * spread).astype(np.float16).astype(np.float32)

    weights = {
        name: draw(shape, 2 / shape[1] ** 0.5 if len(shape) == 2 else 0.2)
        for name, shape in SHAPE.tensor_shapes().items()
    }
    weights["from_layer2"][:V] *= 4  # so that the best words stand well apart
    encoder = {"kernel": draw((D, 3, SIDE, 4), 1e-3).astype(dtype), "gain": np.ones(D, dtype)}
    onnx_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    folder.mkdir()
    _save_graph(folder / names.ENCODER, _ENCODER.replace("PRECISION", str(onnx_type)), encoder)
    _save_graph(folder / names.DECODER_PREPARE, _PREPARE, _unfolded(weights))
    _save_graph(folder / names.DECODER_STEP, _STEP, _unfolded(weights))
    stored = {name: w.astype(dtype) if w.ndim == 2 else w for name, w in weights.items()}
    save_file(stored, folder / names.DECODER_WEIGHTS)
    Vocabulary.with_specials(f"w{i}" for i in range(V - 3)).write(folder / names.VOCABULARY)
    manifest = Manifest(
        format_version=names.FORMAT_VERSION,
        weight_layout=names.WEIGHT_LAYOUT,
        encoder="seeded",
        image_size=SIDE,
        preprocessing=PREPROCESSING,
        precision=precision,
        decoder=SHAPE,
        labels=list("abcd"),
        tools={},
        parity=[],
        files={},
        untrained=True,
    )
    seal(folder, manifest)


def _unfolded(folded: Tensors) -> Tensors:
    layer1 = zip(("to_layer2", "recurrence1"), np.split(folded["from_layer1"], 2), strict=True)
    parts = np.split(folded["from_layer2"], [V, V + 4 * H])
    layer2 = zip(("to_logits", "recurrence2", "to_query"), parts, strict=True)
    return {**folded, **dict(layer1), **dict(layer2), "to_keys": folded["from_features"].T}


def _save_graph(path: Path, text: str, tensors: Tensors) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {text}')
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(tensor, name)
        for name, tensor in tensors.items()
        if name in used
    )
    onnx.save(model, path)
