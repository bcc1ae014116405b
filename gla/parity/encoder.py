"""Comparing two encodings of one photo.

Objects are a set, and so are the rows without a box: close scores may swap places. A candidate
that shows no features, as libgla, gives rows of width 0.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from gla.model.encoders.base import Encoder, Rivals
from gla.parity.limits import Limits
from gla.runtime.protocols import Encoded

THRESHOLD_ROUNDING = 1e-3  # an fp16 graph holds the threshold to this
_UNMATCHED_COST = 1e4  # more than all the close pairs can cost together


def compare_encodings(
    encoder: Encoder, pixels: NDArray[np.uint8], reference: Encoded, found: Encoded, limits: Limits
) -> dict[str, Any]:
    """The differences, for a `Tally`. Near-ties inside a detector can change objects altogether."""
    threshold = encoder.config.score_threshold
    plain = differences(reference, found, threshold, limits)
    rows = plain["object_rows"].values()
    if any(plain["unmatched"].values()) or max(rows, default=0) > limits.features:
        with torch.inference_mode():
            possible = encoder.rivals(torch.tensor(pixels), limits.near_tie)
        if possible and (other := _other_outcome(possible, reference, found, threshold, limits)):
            return differences(other, found, threshold, limits) | {"encoder_near_ties": True}
    return plain


def differences(
    reference: Encoded, found: Encoded, threshold: float, limits: Limits
) -> dict[str, Any]:
    """Under "largest_" are the errors of every row, matched or not, which no limit reads."""
    objects = slice(1, 1 + len(reference.scores))
    wrong = found.mask != reference.mask
    wrong[objects] = False
    is_by_score = reference.mask[objects] == (reference.scores >= threshold)
    if np.isfinite(threshold) and is_by_score.all():
        # Noise may carry a score across the threshold, but the mask must then follow it.
        wrong[objects] = found.mask[objects] != (found.scores >= threshold)
        wrong[objects] &= np.abs(found.scores - threshold) > THRESHOLD_ROUNDING
    found = found._replace(mask=found.mask ^ wrong)

    result: dict[str, Any] = defaultdict(dict, masks=dict(enumerate(wrong)))
    errors = _row_errors(reference.features, found.features)
    pairs, is_tie = _match_objects(reference, found, errors, threshold, limits, result)
    if _has_features(found):
        boxless, is_row_tie = _match_boxless(reference, errors, limits, result)
        is_tie |= is_row_tie
        result["object_rows"] = {row - 1: errors[row, other] for row, other in pairs}
        result["scene_row"] = result["largest_features"][0] = errors[0, 0]
        expected, lengths = (np.linalg.norm(side.features, axis=-1) for side in (reference, found))
        result["row_lengths"] = {
            row: abs(lengths[other] - expected[row]) / max(expected[row], 1e-12)
            for row, other in ((0, 0), *pairs, *boxless)
        }
    result["encoder_near_ties"] = is_tie
    return result


def _match_objects(
    reference: Encoded,
    found: Encoded,
    errors: NDArray[np.float64],
    threshold: float,
    limits: Limits,
    result: dict[str, Any],
) -> tuple[list[tuple[int, int]], bool]:
    """The rows that are one object on both sides, and whether a near-tie excused any other."""
    count, tie = len(reference.scores), limits.near_tie
    boxes = np.abs(reference.boxes[:, None] - found.boxes).max(-1)  # [n, n]
    scores = np.abs(reference.scores[:, None] - found.scores)
    is_close = (np.maximum(boxes, scores) if limits.is_exact else boxes) <= limits.objects
    # Features tell duplicate detections apart.
    costs = np.nan_to_num([boxes + scores, errors[1 : 1 + count, 1 : 1 + count]], nan=1).clip(0, 2)
    cost = costs.sum(0)
    if _has_features(found) and (is_shown := reference.mask[1 : 1 + count]).any():
        # Near 1 if boxes and rows agree on the pairs, however alike the objects or large the noise.
        together, *apart = (_least_total(each[is_shown]) for each in (cost, *costs))
        result["row_order"] = together / (sum(apart) + 1e-6)
    pairs, is_tie = [], False
    for ours, theirs in _assign(is_close, cost, boxes):
        shown = reference.mask[1 + ours], found.mask[1 + theirs]
        if not any(shown):
            continue
        score, close = reference.scores[ours], is_close[ours, theirs]
        if close and (all(shown) or limits.is_exact):
            pairs.append((1 + ours, 1 + theirs))
            result["boxes"][ours] = boxes[ours, theirs]
            changed = reference.labels[ours] != found.labels[theirs]
            if changed and limits.is_exact and score <= 0.5 + tie:  # another class can be level
                changed, is_tie = False, True
            result["labels"][ours] = changed
        if close:
            result["scores"][ours] = scores[ours, theirs]
            near_tie = max(abs(score - threshold), scores[ours, theirs]) <= limits.objects
        else:
            # Only an object level with the other side's last pick can have missed the top n.
            gaps = score - found.scores.min(), found.scores[theirs] - reference.scores.min()
            near_tie = limits.is_exact and all(np.abs(gaps)[list(shown)] <= tie)
        unmatched = not (close and all(shown))
        if unmatched and near_tie:
            unmatched, is_tie = False, True
        result["unmatched"][ours] = unmatched
        result["largest_objects"][ours] = np.fmax(boxes[ours, theirs], scores[ours, theirs])
        if _has_features(found):
            result["largest_features"][1 + ours] = errors[1 + ours, 1 + theirs]
    return pairs, is_tie


def _match_boxless(
    reference: Encoded, errors: NDArray[np.float64], limits: Limits, result: dict[str, Any]
) -> tuple[list[tuple[int, int]], bool]:
    """Every pair of rows, and whether a near-tie excused one. They may be a top-k."""
    first = 1 + len(reference.scores)
    rows = first + np.flatnonzero(reference.mask[first:])
    errors = errors[np.ix_(rows, rows)]
    is_close = errors <= limits.features
    pairs = _assign(is_close, errors, errors)
    unmatched = [pair[0] for pair in pairs if not is_close[pair]]
    is_tie = limits.is_exact and unmatched == [len(rows) - 1]
    for pair in pairs:
        row = rows[pair[0]]
        result["largest_features"][row] = errors[pair]
        result["unmatched_rows"][row] = not (is_close[pair] or is_tie)
        if is_close[pair]:
            result["boxless_rows"][row] = errors[pair]
    return [(rows[ours], rows[theirs]) for ours, theirs in pairs], is_tie


def _assign(
    is_close: NDArray[np.bool_], cost: NDArray[np.float64], distance: NDArray[np.float64]
) -> list[tuple[int, int]]:
    """As many close pairs as can be, at the least cost; the rest go by their distance."""
    far = _UNMATCHED_COST + np.nan_to_num(distance, nan=2).clip(0, 2)
    rows, columns = linear_sum_assignment(np.where(is_close, np.nan_to_num(cost), far))
    return list(zip(rows.tolist(), columns.tolist(), strict=True))


def _has_features(found: Encoded) -> bool:
    return found.features.shape[-1] > 0


def _least_total(cost: NDArray[np.float64]) -> float:
    return float(cost[linear_sum_assignment(cost)].sum())


def _row_errors(reference: Any, found: Any) -> NDArray[np.float64]:
    """Each pair of rows' distance, relative to the length of the reference's."""
    if not found.size:
        return np.zeros((len(reference), len(found)))
    lengths = np.linalg.norm(reference, axis=-1, keepdims=True)
    return np.asarray(cdist(reference, found) / np.maximum(lengths, 1e-12))


def _other_outcome(
    possible: Rivals, reference: Encoded, found: Encoded, threshold: float, limits: Limits
) -> Encoded | None:
    """The reference with its near-ties fallen the candidate's way, if that gives its objects."""
    features, boxes, labels, scores, certain = (tensor.numpy() for tensor in possible)
    count = len(found.scores)
    shown = np.flatnonzero(found.mask[1 : 1 + count])
    distance = np.maximum(  # [shown, R]
        np.abs(found.boxes[shown, None] - boxes).max(-1), np.abs(found.scores[shown, None] - scores)
    )
    is_close = (distance <= limits.objects) & (found.labels[shown, None] == labels)
    cost = distance + _row_errors(features, np.asarray(found.features)[1 + shown]).T.clip(0, 1)
    chosen = [pair[1] for pair in _assign(is_close, cost, distance) if is_close[pair]]
    # Under wide limits few objects are certain. Still, near-ties swap objects more than drop them.
    clear = (reference.scores > threshold + limits.near_tie).sum()
    if len(chosen) < max(len(shown), clear // 2) or certain[chosen].sum() < certain.sum():
        return None
    rows = np.array(reference.features)
    rows[1 + shown] = features[chosen]
    other = Encoded(
        rows, reference.mask.copy(), found.boxes.copy(), found.labels, found.scores.copy()
    )
    other.mask[1 : 1 + count] = found.mask[1 : 1 + count]
    other.boxes[shown], other.scores[shown] = boxes[chosen], scores[chosen]
    return other
