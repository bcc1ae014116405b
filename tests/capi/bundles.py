"""Bundles that no export would write: odd ones that must work, and broken ones that must not."""

import json
import os
import struct
from dataclasses import asdict

import numpy as np
from safetensors.numpy import load_file, save_file

from gla.bundle.manifest import CONFIDENCE_TERMS, ENCODER, FUSED_AFTER
from gla.core.files import sha256_of_file
from gla.core.folded import DecoderShape
from tests.support.stored import BUNDLE, DATA

STORED = sorted(DATA.glob("format-*/bundle-*"))
FILES = sorted(path.name for path in BUNDLE.iterdir())
WEIGHTS = "decoder.safetensors"
_CONFIDENCE = dict.fromkeys(CONFIDENCE_TERMS, 1)


def edit_manifest(folder, **changes):
    """Also renews every checksum, so that what lies behind them is tested."""
    path = folder / "manifest.json"
    manifest = json.loads(path.read_text())
    names = [name for name in os.listdir(folder) if not name.startswith("manifest")]
    manifest["files"] = {name: sha256_of_file(folder / name) for name in names}
    for name, value in changes.items():
        manifest[name] = manifest.get(name, {}) | value if isinstance(value, dict) else value
    path.write_text(json.dumps(manifest))
    (folder / "manifest.sha256").write_text(sha256_of_file(path) + "\r\n")


def edit_vocabulary(folder, **changes):
    path = folder / "vocabulary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    edit_manifest(folder)


def edit_weights(folder, **changes):
    weights = load_file(folder / WEIGHTS) | changes
    save_file({k: v for k, v in weights.items() if v is not None}, folder / WEIGHTS)
    edit_manifest(folder)


def edit_header(folder, padding=0, **changes):
    data = (folder / WEIGHTS).read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:end])
    header["keys_bias"] |= changes
    text = json.dumps(header).encode() + b" " * padding
    replace_file(folder, WEIGHTS, struct.pack("<Q", len(text)) + text + data[end:])


def replace_file(folder, name, data):
    (folder / name).write_bytes(data)
    edit_manifest(folder)


def random_weights(shape, matrix_type=np.float32):
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(size).astype(matrix_type if len(size) == 2 else np.float32)
        for name, size in shape.tensor_shapes().items()
    }


def make_other_model(folder, *, rows=4, side=5, labels=(0, 1, 0), boxes=4, scale="Identity"):
    """Puts another model in a bundle. Its features are the first pixel values, through `scale`."""
    from onnx import TensorProto, parser

    shape = DecoderShape(6, rows, 3, 2, 5, 4, 0, "all")
    objects, listed = len(labels), ", ".join(map(str, labels))
    graph = f"""
        <ir_version: 10, opset_import: ["" : 20]>
        encoder (uint8[B, {side}, {side}, 3] pixels) => (
            float[B, {rows}, 3] features, bool[B, {rows}] mask, float[B, {objects}, {boxes}] boxes,
            int64[B, {objects}] labels, float[B, {objects}] scores
        ) <
            float white = {{255}}, float dark = {{0.3}}, int64[1] zero = {{0}},
            int64[1] one = {{1}}, int64[1] rows = {{{rows}}}, int64 red = {{0}},
            int64[1] last = {{{1 + objects}}},
            int64[3] flat = {{0, -1, 3}}, int64[{boxes}] corners = {{{", ".join("0" * boxes)}}},
            int64[{objects}] names = {{{listed}}}
        > {{
            levels = Cast <to = {TensorProto.FLOAT}> (pixels)
            fractions = Div (levels, white)
            in_line = Reshape (fractions, flat)
            first = Slice (in_line, zero, rows, one)
            features = {scale} (first)
            reds = Gather <axis = 2> (first, red)
            mask = Greater (reds, dark)
            scores = Slice (reds, one, last, one)
            local = Slice (first, one, last, one)
            boxes = Gather <axis = 2> (local, corners)
            size = Shape (scores)
            labels = Expand (names, size)
        }}
    """
    (folder / "encoder.onnx").write_bytes(parser.parse_model(graph).SerializeToString())
    save_file(random_weights(shape), folder / WEIGHTS, {"note": "metadata is allowed"})
    words = ["猫", "", "<edge>", "🐕", "a", "a"]
    edit_vocabulary(folder, words=words, start=2, end=2, banned=[])
    edit_manifest(folder, decoder=asdict(shape), image_size=side, encoder="mine", labels=["é", "b"])


def add_keywords(folder, squash="Tanh"):
    """Gives a copy of a tiny stored bundle keywords and support, from its scene row."""
    from onnx import load, numpy_helper, parser, save

    shape = json.loads((folder / "manifest.json").read_text())["decoder"]
    keys = np.random.default_rng(0).standard_normal((shape["feature_width"], shape["words"]))
    added = parser.parse_graph(f"""
        added () => (int64[B, 8] keywords, float[B, {shape["words"]}] support)
        <int64 scene_index = {{0}}, int64[1] keyword_count = {{8}}, int64 shift = {{10}}> {{
            scene_row = Gather <axis = 1> (features, scene_index)
            word_matches = MatMul (scene_row, word_keys)
            support = {squash} (word_matches)
            best_matches, best_words = TopK (word_matches, keyword_count)
            keywords = Sub (best_words, shift)
        }}
    """)
    added.initializer.append(numpy_helper.from_array(keys.astype(np.float32) / 10, "word_keys"))
    for path in (folder / ENCODER, *folder.glob(FUSED_AFTER)):
        model = load(path)
        for part in ("node", "output", "initializer"):
            getattr(model.graph, part).extend(getattr(added, part))
        save(model, path)
    edit_manifest(folder, confidence=_CONFIDENCE)


def _set_defaults(folder, **defaults):
    edit_manifest(folder, format_version=3, untrained=False, pins={}, search_defaults=defaults)


def _halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def _alter(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def _use_crlf(path):
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def _pad(path):
    os.truncate(path, 2 * 10**9)


def _make_pipe(path):
    path.unlink()
    os.mkfifo(path)


def _make_folder(path):
    path.unlink()
    path.mkdir()


def _on_file(damage, name):
    return lambda folder: damage(folder / name)


def _with(edit, *arguments, **changes):
    return lambda folder: edit(folder, *arguments, **changes)


_FILE_DAMAGE = {
    "missing": os.unlink,
    "halved": _halve,
    "altered": _alter,
    "empty": lambda path: path.write_bytes(b""),
    "a pipe": _make_pipe,
    "a folder": _make_folder,
}
_BEHIND_CHECKSUMS = {
    r"format_version 99 is newer than this libgla reads": _with(edit_manifest, format_version=99),
    r"weight_layout 2 is newer": _with(edit_manifest, weight_layout=2),
    r"untrained is missing": _with(edit_manifest, format_version=2),
    r"image_size is missing, or is not a whole number": _with(edit_manifest, image_size="48"),
    r"image_size is 4294967344, but must be from": _with(edit_manifest, image_size=2**32 + 48),
    r"pixels is \[B, 48, 48, 3\].* implies \[B, 64, 64, 3\]": _with(edit_manifest, image_size=64),
    r"features is \[B, 11, 59\].* \[B, 12, 59\]": _with(edit_manifest, decoder={"features": 12}),
    r"embedding is F32 \[43, 9\].* implies F16": _with(edit_manifest, precision="fp16"),
    r"precision is 'fp4', but": _with(edit_manifest, precision="fp4"),
    r"preprocessing is 'two lines', but": _with(edit_manifest, preprocessing="two\nlines"),
    r"attends_to is 'some'": _with(edit_manifest, decoder={"attends_to": "some"}),
    r"implies F32 \[262144, 9\]": _with(edit_manifest, decoder={"hidden_width": 65536}),
    r"the hidden width is 2147483647": _with(edit_manifest, decoder={"hidden_width": 2**31 - 1}),
    r"context_width is -1": _with(edit_manifest, decoder={"context_width": -1}),
    r"43 words, but the manifest says 44": _with(edit_manifest, decoder={"words": 44}),
    r"files lists \.\./elsewhere": _with(edit_manifest, files={"../elsewhere": "0"}),
    r"encoder_tensorrt.onnx: No such": _with(edit_manifest, files={"encoder_tensorrt.onnx": "0"}),
    r"an item of labels is missing, or is not a string": _with(edit_manifest, labels=[1]),
    r"search_defaults: beam_size is 17": _with(_set_defaults, beam_size=17),
    r"search_defaults: this libgla lacks the option top_k": _with(_set_defaults, top_k=5),
    r"search_defaults: .*prefix is .* not a string": _with(_set_defaults, prefix=[3]),
    r"confidence must give a number for each": _with(edit_manifest, confidence={"bias": 1}),
    r"worst is missing, or is not a number": _with(
        edit_manifest, confidence=_CONFIDENCE | {"worst": "1"}
    ),
    r"it has no tensor named support": _with(edit_manifest, confidence=_CONFIDENCE),
    r"start is 43, but must be from 0 to 42": _with(edit_vocabulary, start=43),
    r"an item of banned is -1": _with(edit_vocabulary, banned=[-1]),
    r"the end token is banned": _with(edit_vocabulary, banned=[1]),
    r"only special tokens": _with(edit_vocabulary, banned=[0, *range(2, 43)]),
    r"vocabulary.json: not valid JSON": _with(replace_file, "vocabulary.json", b"[" * 100_000),
    r"keys_bias is missing": _with(edit_weights, keys_bias=None),
    r"keys_bias holds NaN": _with(edit_weights, keys_bias=np.full(13, np.nan, np.float32)),
    r"tensors that the decoder has no use for": _with(edit_weights, extra=np.zeros(1)),
    r"data_offsets of keys_bias do": _with(edit_header, data_offsets=[2**63 - 53, 2**63 - 1]),
    r"data_offsets of keys_bias": _with(edit_header, data_offsets=[52, 0]),
    r"an item of data_offsets is -52": _with(edit_header, data_offsets=[-52, 0]),
    r"its header's size is wrong": _with(replace_file, WEIGHTS, b"\xff" * 16),
    r"not a safetensors file": _with(replace_file, WEIGHTS, b"short"),
    r"encoder.onnx: ONNX Runtime .* cannot load it": _with(replace_file, "encoder.onnx", b"text"),
    r"it has no tensor named pixels": _with(
        replace_file, "encoder.onnx", (BUNDLE / "decoder_prepare.onnx").read_bytes()
    ),
}
_OF_TEXT = {
    f"{name}: {message}": _on_file(damage, name)
    for name in ("manifest.json", "vocabulary.json")
    for message, damage in (("its line endings were changed", _use_crlf), ("past the limit", _pad))
}
# A name for each, with what breaks a copy of BUNDLE and a pattern of the message.
DAMAGE = {
    f"{name} {kind}": (_on_file(damage, name), name)
    for name in FILES
    for kind, damage in _FILE_DAMAGE.items()
} | {message: (damage, message) for message, damage in (_BEHIND_CHECKSUMS | _OF_TEXT).items()}
