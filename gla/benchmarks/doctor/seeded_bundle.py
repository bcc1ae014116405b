"""A small bundle of seeded weights, and its decoder in plain numpy. Nothing here is traced."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from safetensors.numpy import save_file

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.writer import seal
from gla.core.folded import MATRIX_TYPES, DecoderShape, FoldedWeights
from gla.core.vocabulary import Vocabulary
from gla.runtime.numpy_search import Shortlist, Step
from gla.version import PREPROCESSING

# Several panels of each kind, and deep enough that the CUDA kernels reuse their stages.
V, F, D, E, H, A = 203, 4, 72, 24, 136, 40
SHAPE = DecoderShape(V, F, D, E, H, A, context_width=0, attends_to="all")
SIDE = 4 * F

# A row is a stripe of the photo. The mask is exact, so that rounding never changes it.
_ENCODER = f"""
<ir_version: 9, opset_import: ["": 20]>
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


def seeded_photos(count: int) -> NDArray[np.uint8]:
    pixels = np.random.default_rng(1).integers(256, size=(count, SIDE, SIDE, 3), dtype=np.uint8)
    pixels[:, 0, 0] = 255  # the scene is never masked
    return pixels


def write_seeded_bundle(folder: Path, precision: str) -> None:
    """fp32 and fp16 have the same weights."""
    random, dtype = np.random.default_rng(0), MATRIX_TYPES[precision]

    def draw(shape: tuple[int, ...], spread: float) -> NDArray[np.float32]:
        return (random.standard_normal(shape) * spread).astype(np.float16).astype(np.float32)

    weights = {
        name: draw(shape, 2 / shape[1] ** 0.5 if len(shape) == 2 else 0.2)
        for name, shape in SHAPE.tensor_shapes().items()
    }
    weights["from_layer2"][:V] *= 4  # so that the best words stand well apart
    onnx_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    encoder = onnx.parser.parse_model(_ENCODER.replace("PRECISION", str(onnx_type)))
    for name, tensor in (("kernel", draw((D, 3, SIDE, 4), 1e-3)), ("gain", np.ones(D))):
        encoder.graph.initializer.append(onnx.numpy_helper.from_array(tensor.astype(dtype), name))

    folder.mkdir()
    onnx.save(encoder, folder / names.ENCODER)
    for name in (names.DECODER_PREPARE, names.DECODER_STEP):
        (folder / name).touch()  # no route runs the ONNX decoder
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


def plain_step(weights: FoldedWeights, features: np.ndarray, mask: np.ndarray) -> Step:
    """What the kernels must compute. Its shortlist is the whole vocabulary."""
    w = {name: tensor.astype(np.float32).T for name, tensor in weights.items()}
    to_layer2, recurrence1 = np.hsplit(w["from_layer1"], 2)
    to_logits, recurrence2, to_query = np.hsplit(w["from_layer2"], [V, V + 4 * H])
    keys = features @ w["from_features"] + w["keys_bias"]  # [B, F, A]

    def step(_: int, words: np.ndarray, state: Sequence[np.ndarray], bans: np.ndarray) -> Shortlist:
        h1, c1, h2, c2 = state
        gates = w["embedding"].T[words] @ w["word_gates"] + w["word_gates_bias"]
        h1, c1 = _lstm(gates + h1 @ recurrence1, c1)
        relevance = np.tanh(keys[:, None] + (h2 @ to_query)[:, :, None]) @ w["attention_score"]
        attention = _softmax(np.where(mask[:, None], relevance, -np.inf))  # [B, K, F]
        gates = attention @ features @ w["context_gates"] + w["context_gates_bias"]
        h2, c2 = _lstm(gates + h1 @ to_layer2 + h2 @ recurrence2, c2)
        gains = np.where(bans, -np.inf, np.log(_softmax(h2 @ to_logits + w["logits_bias"])))
        return Shortlist(gains, np.indices(gains.shape)[2], [h1, c1, h2, c2], attention)

    return step


def _lstm(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    input_gate, forget_gate, _, output_gate = np.split(1 / (1 + np.exp(-gates)), 4, axis=2)
    cell = forget_gate * cell + input_gate * np.tanh(gates[..., 2 * H : 3 * H])
    return output_gate * np.tanh(cell), cell


def _softmax(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(scores) / np.exp(scores).sum(axis=2, keepdims=True))
