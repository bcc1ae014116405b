"""Comparing two encodings of one photo.

Objects are a set, and so are the rows without a box: close scores may swap places. A back end
that shows no features, as libgla, gives rows of width 0.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from gla.model.encoders.base import Encoder
from gla.parity.limits import LIMITS
from gla.parity.sample import Photo, stacked
from gla.parity.tally import Tally
from gla.runtime.protocols import Encoded

THRESHOLD_ROUNDING = 1e-3  # an fp16 graph holds the threshold to this
# In each layer. It is far above the rounding of fp32, so that a few trials find any near-tie.
_NOISE, _TRIALS = 1e-4, 3
_SCENE_NOISE = 0.01  # of the scene row's limit, which it therefore cannot use up


def output_fault(reference: Encoded, found: Encoded) -> str | None:
    """What makes a batch's outputs unfit to be compared."""
    ours, theirs = ({n: part.shape for n, part in s.outputs().items()} for s in (reference, found))
    if ours != theirs:
        return f"its outputs have the shapes {theirs}, and not {ours}"
    boxes = found.boxes[found.mask[:, 1 : 1 + found.scores.shape[1]]]
    floats = np.asarray(found.features)[found.mask], boxes, found.scores, found.support
    is_finite = all(np.isfinite(part).all() for part in floats if part is not None)
    return None if is_finite else "it gives NaN or infinity"


def compare_encodings(
    encoder: Encoder, photo: Photo, reference: Encoded, found: Encoded, tally: Tally
) -> bool:
    """Record the differences. Returns whether a near-tie left all but the scene row uncompared."""
    limits, is_exact = LIMITS[tally.precision], tally.precision == "fp32"
    # In int8 the rows' noise is left to the KL divergence.
    errors = _row_errors(reference.features, found.features)  # [F, F]
    if np.size(found.features) and tally.precision != "int8":
        error = errors[0, 0]
        if error > limits.features:
            # A scene row may tell of the objects, so the other side of a near-tie counts too.
            pairs = _disturbed(encoder, photo.pixels, _SCENE_NOISE * limits.features)
            rows = np.stack([np.asarray(side.features)[0, 0] for pair in pairs for side in pair])
            error = min(error, _row_errors(rows, found.features)[:, 0].min())
        tally.record("scene_row", error, photo.name)
    objects, nouns = slice(1, 1 + len(reference.scores)), slice(1 + len(reference.scores), None)
    distances = np.maximum(  # [n, n]
        np.abs(reference.boxes[:, None] - found.boxes).max(-1),
        np.abs(reference.scores[:, None] - found.scores),
    )
    is_same = distances <= limits.objects
    if tally.precision != "int8":
        is_same &= errors[objects, objects] <= limits.features
    if is_exact:
        is_same &= reference.labels[:, None] == found.labels
    unmatched = _unmatched(is_same, reference.mask[objects], found.mask[objects])
    if np.size(found.features):
        is_same = errors[nouns, nouns] <= limits.features
        unmatched += _unmatched(is_same, reference.mask[nouns], found.mask[nouns])
    if reference.keywords is not None and found.keywords is not None:
        is_same = reference.keywords[:, None] == found.keywords
        unmatched += _unmatched(is_same, reference.keywords >= 0, found.keywords >= 0)
    wrong = _wrongly_masked(reference, found, encoder.config.score_threshold)
    totals: dict[str, Any] = {"masks": (wrong.sum(), len(wrong))}
    if photo.shows_cost(tally.precision):
        totals["unmatched"] = unmatched.tolist()
    if is_exact and reference.support is not None and found.support is not None:
        error = abs(reference.support - found.support) / (1 + abs(reference.support))
        totals["support"] = error.max(), 1

    differs = any(total > limits.objects for total, _ in totals.values())
    differs |= reference.mask.sum() != found.mask.sum()
    if is_exact and differs and has_near_tie(encoder, photo.pixels):
        return True
    for quantity, (total, count) in totals.items():
        tally.record(quantity, total, photo.name, count)
    return False


def crosses_threshold(reference: Encoded, found: Encoded, precision: str) -> bool:
    """Whether the scores agree, and yet one side shows the decoder more objects."""
    gaps = np.abs(np.sort(reference.scores) - np.sort(found.scores))
    return bool(
        reference.mask.sum() != found.mask.sum()
        and gaps.max(initial=0) <= LIMITS[precision].objects
    )


def check_batch_mates(
    encode: Callable[[NDArray[np.uint8]], Encoded], size: int, photos: Sequence[Photo], tally: Tally
) -> None:
    """In a batch of `size`, each photo must get its own results, though a GPU may round them."""

    def parts(encoded: Encoded, place: int) -> list[NDArray[Any]]:
        """The scene row, then each float output. Sorting hides rows that only changed places."""
        outputs = [np.asarray(part)[place] for part in encoded.outputs().values()]
        return [outputs[0][0], *(np.sort(part, 0) for part in outputs if part.dtype.kind == "f")]

    order = np.arange(size) % len(photos)
    alone = [parts(encode(photo.pixels[None]), 0) for photo in photos]
    together = encode(stacked(photos)[order])
    for place, own in enumerate(order):
        found = parts(together, place)
        distances = np.array(  # [photos, parts]
            [[np.linalg.norm(a - b) for a, b in zip(found, each, strict=True)] for each in alone]
        )
        is_far = distances[own, 0] > LIMITS[tally.precision].features * np.linalg.norm(found[0])
        is_anothers = (distances.min(0) < distances[own] / 2).any()
        tally.record("batch", is_far or is_anothers, f"photo {place + 1} of a batch of {size}")


def has_near_tie(encoder: Encoder, pixels: NDArray[np.uint8]) -> bool:
    """Whether a slight noise makes the outputs jump, through a top-k, NMS or a threshold.

    Opposite noises have opposite smooth effects, so what is left of their sum is a jump.
    """
    plain = _with_noise(encoder, pixels, 0, 0)
    return any(
        (np.abs(up.astype(float) + down - 2.0 * own) > LIMITS["fp32"].objects).any()
        for pair in _disturbed(encoder, pixels, _NOISE)
        for own, up, down in zip(*(e.outputs().values() for e in (plain, *pair)), strict=True)
    )


def _disturbed(
    encoder: Encoder, pixels: NDArray[np.uint8], noise: float
) -> Iterator[list[Encoded]]:
    """The reference's outputs, under pairs of opposite noises."""
    for seed in range(_TRIALS):
        yield [_with_noise(encoder, pixels, seed, size) for size in (noise, -noise)]


@torch.inference_mode()
def _with_noise(encoder: Encoder, pixels: NDArray[np.uint8], seed: int, size: float) -> Encoded:
    random = torch.Generator().manual_seed(seed)

    def disturb(layer: nn.Module, inputs: Any, result: Tensor) -> Tensor:
        return result * (1 + size * torch.randn(result.shape, generator=random))

    with contextlib.ExitStack() as hooks:
        for layer in encoder.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(disturb))
        found: Encoded = encoder(torch.tensor(pixels[None])).numpy()
    return found


def _wrongly_masked(reference: Encoded, found: Encoded, threshold: float) -> NDArray[np.bool_]:
    objects = slice(1, 1 + len(reference.scores))
    wrong: NDArray[np.bool_] = found.mask != reference.mask
    wrong[objects] = False
    is_by_score = reference.mask[objects] == (reference.scores >= threshold)
    if np.isfinite(threshold) and is_by_score.all():
        # Noise may carry a score across the threshold, but the mask must then follow it.
        wrong[objects] = found.mask[objects] != (found.scores >= threshold)
        wrong[objects] &= np.abs(found.scores - threshold) > THRESHOLD_ROUNDING
    return wrong


def _unmatched(
    is_same: NDArray[np.bool_], ours: NDArray[np.bool_], theirs: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """How many unmasked items have no partner, of how many. A partner may be masked."""
    worth = is_same * (ours[:, None].astype(int) + theirs)
    pairs = linear_sum_assignment(worth, maximize=True)
    is_alone = ~is_same[pairs]
    alone = max(
        (is_alone & side[order]).sum() for side, order in zip((ours, theirs), pairs, strict=True)
    )
    return np.array([alone, max(ours.sum(), theirs.sum())], np.int64)


def _row_errors(reference: Any, found: Any) -> NDArray[np.float64]:
    """Each pair of rows' distance, relative to the length of the reference's."""
    if not found.size:
        return np.zeros((len(reference), len(found)))
    lengths = np.linalg.norm(reference, axis=-1, keepdims=True)
    return np.asarray(cdist(reference, found) / np.maximum(lengths, 1e-12))
