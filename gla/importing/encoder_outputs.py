"""What a user's encoder may return, as the five tensors that a bundle's encoder gives."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gla.bundle.manifest import ENCODER_OUTPUTS
from gla.importing.misfits import shape_text
from gla.model.encoders.base import Encoding

MOST_ROWS = 1024
CONTRACT = (
    "an encoder takes uint8 pixels [B, S, S, 3], normalises them itself, and returns features (a "
    "vector [B, D], rows [B, R, D] or a square grid), then optionally mask [B, R], and with a "
    "detector also boxes [B, n, 4], labels [B, n] and scores [B, n]"
)
_OF_OBJECTS = ("boxes", "labels", "scores")


class ContractError(Exception):
    """The message goes on from "the encoder NAME"."""


def as_encoding(output: Any) -> Encoding:
    """With no mask, every row is shown; with no boxes, there are no objects."""
    given = _by_name(output)
    features = _as_rows(given["features"])
    batch, rows = features.shape[:2]
    return Encoding(
        features,
        given["mask"] if "mask" in given else torch.ones(batch, rows, dtype=torch.bool),
        given["boxes"] if "boxes" in given else torch.zeros(batch, 0, 4),
        given["labels"] if "labels" in given else torch.zeros(batch, 0, dtype=torch.int64),
        given["scores"] if "scores" in given else torch.zeros(batch, 0),
    )


def in_bundle_types(encoding: Encoding) -> Encoding:
    features, mask, boxes, labels, scores = encoding[:5]
    return Encoding(features.float(), mask.bool(), boxes.float(), labels.long(), scores.float())


def check_shapes(encoding: Encoding, batch: int) -> None:
    shape = encoding.features.shape
    if shape[0] != batch or 0 in shape:
        raise ContractError(f"returns features {shape_text(shape)} for B = {batch}; {CONTRACT}")
    if (rows := shape[1]) > MOST_ROWS:
        raise ContractError(f"returns {rows} rows a photo, and the most is {MOST_ROWS}")
    boxes = encoding.boxes.shape
    objects = (batch, min(boxes[1], rows - 1) if len(boxes) == 3 else rows - 1)
    needed_shapes = (shape, (batch, rows), (*objects, 4), objects, objects)
    for name, tensor, needed in zip(ENCODER_OUTPUTS, encoding[:5], needed_shapes, strict=True):
        if tensor.shape != needed:
            raise ContractError(
                f"returns {name} {shape_text(tensor.shape)}, but with features "
                f"{shape_text(shape)}, whose row 0 is the scene, that must be {shape_text(needed)}"
            )


def check_values(encoding: Encoding, label_names: int) -> None:
    features, mask, boxes, labels, scores = encoding[:5]
    if not ((mask == 0) | (mask == 1)).all():
        raise ContractError("returns a mask that is not true or 1 where the decoder may look")
    if not mask.any():
        raise ContractError("masks every row; the mask must be true where the decoder may look")
    for name, tensor in (("features", features), ("boxes", boxes), ("scores", scores)):
        if not tensor.isfinite().all():
            raise ContractError(f"returns NaN or infinity in its {name}; pad with zeros")
    shown = mask[:, 1 : 1 + boxes.shape[1]].bool()
    # A box may pass the photo's edge a little.
    if (far := boxes[shown][boxes[shown].abs() > 2]).numel():
        raise ContractError(
            f"returns a box corner of {far[0]:g}; give fractions of the photo, not pixels"
        )
    unnamed = labels[shown & ((labels < 0) | (labels >= label_names))]
    if label_names and unnamed.numel():
        raise ContractError(
            f"returns the label {unnamed[0]:g}, but has names for 0 to {label_names - 1} only; "
            "does the list lack the background?"
        )


def _by_name(output: Any) -> dict[str, Tensor]:
    if hasattr(output, "features"):
        parts = [getattr(output, name, None) for name in ENCODER_OUTPUTS]
    elif isinstance(output, Mapping):
        parts = [output.get(name) for name in ENCODER_OUTPUTS]
    else:
        parts = list(output) if isinstance(output, tuple | list) else [output]
    if len(parts) > len(ENCODER_OUTPUTS) or not all(isinstance(p, Tensor | None) for p in parts):
        kinds = ", ".join(type(part).__name__ for part in parts)
        raise ContractError(f"returns ({kinds}); {CONTRACT}")
    given = {n: part for n, part in zip(ENCODER_OUTPUTS, parts, strict=False) if part is not None}
    needed = ("features", *(() if given.keys().isdisjoint(_OF_OBJECTS) else _OF_OBJECTS))
    if lacking := [name for name in needed if name not in given]:
        raise ContractError(f"returns no {', '.join(lacking)}; {CONTRACT}")
    return given


def _as_rows(features: Tensor) -> Tensor:
    """[B, R, D]. A grid's cells become rows from left to right, and then from top to bottom."""
    match features.shape[1:]:
        case [_]:
            return features[:, None]
        case [_, _]:
            return features
        case [height, width, depth] if height == width != depth:
            return features.flatten(1, 2)
        case [depth, height, width] if height == width != depth:
            return features.flatten(2).transpose(1, 2)
    raise ContractError(
        f"returns features {shape_text(features.shape)}, in which the axis of the channels "
        "cannot be told; flatten them to [B, R, D]"
    )
