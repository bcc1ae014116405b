"""What a bundle says about itself. docs/bundle.md describes each field."""

import math
import typing
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

from gla.core.files import key_of
from gla.core.folded import ATTENDS_TO, MATRIX_TYPES, DecoderShape
from gla.core.search import SearchOptions
from gla.version import PREPROCESSING

FORMAT_VERSION = 4
WEIGHT_LAYOUT = 1

MANIFEST = "manifest.json"
MANIFEST_CHECKSUM = "manifest.sha256"
ENCODER = "encoder.onnx"
GPU_ENCODER = "encoder_tensorrt.onnx"  # there only if GPUs need another form of the graph
# The encoder again, split around the transformer layers that the fused CPU kernels run.
FUSED_BEFORE = "fused_before.onnx"
FUSED_LAYERS = "fused_layers.bin"
FUSED_AFTER = "fused_after.onnx"
FUSED_FILES = (FUSED_BEFORE, FUSED_LAYERS, FUSED_AFTER)  # all or none
DECODER_PREPARE = "decoder_prepare.onnx"
DECODER_STEP = "decoder_step.onnx"
DECODER_WEIGHTS = "decoder.safetensors"
VOCABULARY = "vocabulary.json"
PROBE = "probe.safetensors"
GRAPHS = (ENCODER, DECODER_PREPARE, DECODER_STEP)
CONTENTS = (*GRAPHS, DECODER_WEIGHTS, VOCABULARY)
OPTIONAL_CONTENTS = (GPU_ENCODER, *FUSED_FILES, PROBE)
ALL_FILES = (MANIFEST, MANIFEST_CHECKSUM, *CONTENTS, *OPTIONAL_CONTENTS)

ENCODER_OUTPUTS = ("features", "mask", "boxes", "labels", "scores")
KEYWORD_OUTPUTS = ("keywords", "support")  # there only if the manifest has `confidence`
CONFIDENCE_TERMS = ("bias", "best", "worst", "word_score")
DECODER_MEMORY = ("rows", "keys", "visible")
DECODER_STATE = ("h1", "c1", "h2", "c2")

Record = TypeVar("Record")


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    weight_layout: int = WEIGHT_LAYOUT
    encoder: str
    image_size: int
    preprocessing: str
    precision: str
    decoder: DecoderShape
    labels: list[str]
    tools: dict[str, str]
    parity: list[dict[str, Any]] = field(default_factory=list)  # for each encoder and decoder
    files: dict[str, str] = field(default_factory=dict)  # name to SHA-256
    untrained: bool = False
    search_defaults: dict[str, Any] = field(default_factory=dict)  # fields of SearchOptions
    pins: dict[str, dict[str, str]] = field(default_factory=dict)  # hub name to a Pin's fields
    confidence: dict[str, float] = field(default_factory=dict)  # weights of CONFIDENCE_TERMS

    @property
    def encoder_outputs(self) -> tuple[str, ...]:
        return ENCODER_OUTPUTS + (KEYWORD_OUTPUTS if self.confidence else ())

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """For one photo, those of the encoder's outputs that the decoder's sizes fix."""
        support = {"support": (self.decoder.words,)} if self.confidence else {}
        return {"features": (self.decoder.features, self.decoder.feature_width), **support}

    @property
    def gpu_encoder(self) -> str:
        return GPU_ENCODER if GPU_ENCODER in self.files else ENCODER

    @property
    def is_cpu_only(self) -> bool:
        return self.precision == "int8" and GPU_ENCODER not in self.files

    @property
    def is_fused(self) -> bool:
        return FUSED_LAYERS in self.files

    @property
    def fingerprint(self) -> str:
        """The same for every copy of a bundle, and different if its captions may be."""
        # Job files hold the fingerprints of bundles from before these fields existed.
        later = filter(None, (self.search_defaults, self.confidence))
        return key_of(self.files, self.precision, self.preprocessing, asdict(self.decoder), *later)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Manifest":
        """Raises ValueError, with the field at fault."""
        added_later = {"untrained": False, "search_defaults": {}, "pins": {}, "confidence": {}}
        manifest = _record(cls, added_later | saved)
        for name, value, known in (
            ("precision", manifest.precision, tuple(MATRIX_TYPES)),
            ("preprocessing", manifest.preprocessing, (PREPROCESSING,)),
            ("attends_to", manifest.decoder.attends_to, ATTENDS_TO),
        ):
            if value not in known:
                raise ValueError(f"{name} is {value!r}, but this gla knows only {', '.join(known)}")
        if manifest.files.keys() - set(OPTIONAL_CONTENTS) != set(CONTENTS):
            raise ValueError(
                f"files must list exactly {', '.join(CONTENTS)}, and any of "
                f"{', '.join(OPTIONAL_CONTENTS)}"
            )
        if len({name in manifest.files for name in FUSED_FILES}) > 1:
            raise ValueError(f"files must list all of {', '.join(FUSED_FILES)}, or none")
        _check_search_defaults(manifest.search_defaults)
        _check_confidence(manifest.confidence)
        return manifest


def _check_confidence(weights: dict[str, Any]) -> None:
    are_numbers = all(type(w) in (int, float) and math.isfinite(w) for w in weights.values())
    if weights and not (are_numbers and weights.keys() == set(CONFIDENCE_TERMS)):
        raise ValueError(f"confidence must give a number for each of {', '.join(CONFIDENCE_TERMS)}")


def _check_search_defaults(defaults: dict[str, Any]) -> None:
    if unknown := sorted(defaults.keys() - {option.name for option in fields(SearchOptions)}):
        raise ValueError(f"search_defaults sets {unknown[0]}, which this gla lacks; upgrade gla")
    try:
        SearchOptions(**defaults)
    except ValueError as cause:
        raise ValueError(f"search_defaults: {cause}") from cause


def _record(kind: type[Record], saved: Any) -> Record:
    values = {}
    for part in fields(kind):  # type: ignore[arg-type]
        expected: Any = typing.get_origin(part.type) or part.type
        value = saved.get(part.name) if isinstance(saved, dict) else None
        if isinstance(expected, type) and is_dataclass(expected):
            value = _record(expected, value)
        if type(value) is not expected:
            raise ValueError(f"{part.name} is missing, or is not of type {expected.__name__}")
        values[part.name] = value
    return kind(**values)
