"""What a bundle says about itself. docs/bundle.md describes each field."""

import typing
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar

from gla.core.folded import ATTENDS_TO, MATRIX_TYPES, DecoderShape
from gla.version import PREPROCESSING

FORMAT_VERSION = 2
WEIGHT_LAYOUT = 1

MANIFEST = "manifest.json"
MANIFEST_CHECKSUM = "manifest.sha256"
ENCODER = "encoder.onnx"
GPU_ENCODER = "encoder_tensorrt.onnx"  # there only if GPUs need another form of the graph
DECODER_PREPARE = "decoder_prepare.onnx"
DECODER_STEP = "decoder_step.onnx"
DECODER_WEIGHTS = "decoder.safetensors"
VOCABULARY = "vocabulary.json"
CONTENTS = (ENCODER, DECODER_PREPARE, DECODER_STEP, DECODER_WEIGHTS, VOCABULARY)
ALL_FILES = (MANIFEST, MANIFEST_CHECKSUM, *CONTENTS, GPU_ENCODER)

ENCODER_OUTPUTS = ("features", "mask", "boxes", "labels", "scores")
DECODER_MEMORY = ("rows", "keys", "visible")
DECODER_STATE = ("h1", "c1", "h2", "c2")

Record = TypeVar("Record")


@dataclass(frozen=True)
class Manifest:
    format_version: int
    weight_layout: int
    encoder: str
    image_size: int
    preprocessing: str
    precision: str
    decoder: DecoderShape
    labels: list[str]
    tools: dict[str, str]
    parity: list[dict[str, Any]]  # one result for each device that was checked
    files: dict[str, str]  # name to SHA-256
    untrained: bool = False

    @property
    def gpu_encoder(self) -> str:
        return GPU_ENCODER if GPU_ENCODER in self.files else ENCODER

    @classmethod
    def from_json(cls, saved: Any) -> "Manifest":
        """Raises ValueError, with the field at fault."""
        if isinstance(saved, dict) and saved.get("format_version") == 1:
            saved = {"untrained": False} | saved
        manifest = _record(cls, saved)
        for name, value, known in (
            ("precision", manifest.precision, tuple(MATRIX_TYPES)),
            ("preprocessing", manifest.preprocessing, (PREPROCESSING,)),
            ("attends_to", manifest.decoder.attends_to, ATTENDS_TO),
        ):
            if value not in known:
                raise ValueError(f"{name} is {value!r}, but this gla knows only {', '.join(known)}")
        if manifest.files.keys() - {GPU_ENCODER} != set(CONTENTS):
            raise ValueError(f"files must list exactly {', '.join(CONTENTS)} (and {GPU_ENCODER})")
        return manifest


def _record(kind: type[Record], saved: Any) -> Record:
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        expected: Any = typing.get_origin(field.type) or field.type
        value = saved.get(field.name) if isinstance(saved, dict) else None
        if isinstance(expected, type) and is_dataclass(expected):
            value = _record(expected, value)
        if type(value) is not expected:
            raise ValueError(f"{field.name} is missing, or is not of type {expected.__name__}")
        values[field.name] = value
    return kind(**values)
