"""Comparing two encodings of one photo. Objects are a set: close scores may swap places."""

from typing import NamedTuple

import numpy as np

from gla.parity.limits import Tally, fault
from gla.runtime.protocols import Encoded


class _Pair(NamedTuple):
    reference: int
    bundle: int


def compare_encodings(
    reference: Encoded, bundle: Encoded, threshold: float, tally: Tally, photo: str
) -> bool:
    """Raise on a fault. Otherwise say whether a near-tie made the sets of objects differ."""
    tie = tally.limits.near_tie
    if not np.isfinite(bundle.scores).all() or reference.mask[0] != bundle.mask[0]:
        raise fault("objects", f"the scores or the mask of {photo} are not valid")
    distance = np.maximum(  # [n, n]
        np.abs(reference.boxes[:, None] - bundle.boxes).max(-1),
        np.abs(reference.scores[:, None] - bundle.scores),
    )
    expected, found = np.asarray(reference.features), np.asarray(bundle.features)
    unlikeness = _relative_error(expected[1:, None], found[1:])
    scene_error = float(_relative_error(expected[0], found[0]))
    if tally.limits.stray_objects:
        tally.record("features", scene_error, f"the scene of {photo}")
        return _count_strays(reference, bundle, distance, unlikeness, tally, photo)
    pairs = _match(distance <= tally.limits.objects, unlikeness)

    sets_differ = False
    for side, (own, other) in enumerate(((reference, bundle), (bundle, reference))):
        for index in set(np.flatnonzero(own.mask[1:])) - {pair[side] for pair in pairs}:
            # Only an object level with the other side's last pick can have missed that cut.
            if abs(own.scores[index] - other.scores.min()) > tie:
                raise fault(
                    "objects",
                    f"only the {_Pair._fields[side]} finds object {index} of {photo}, scored "
                    f"{own.scores[index]:.4f}; the nearest match is off by "
                    f"{distance.take(index, axis=side).min():.3g}",
                )
            sets_differ = True

    shown = [p for p in pairs if reference.mask[1 + p.reference] or bundle.mask[1 + p.bundle]]
    for pair in shown:
        score, where = reference.scores[pair.reference], f"object {pair.reference} of {photo}"
        tally.record("objects", distance[pair], where)
        if reference.mask[1 + pair.reference] != bundle.mask[1 + pair.bundle]:
            if abs(score - threshold) > tie:
                raise fault("objects", f"{where}, scored {score:.4f}, is masked on one side only")
            sets_differ = True
        # A class with more than half of the probability has no rival.
        if reference.labels[pair.reference] != bundle.labels[pair.bundle] and score > 0.5 + tie:
            raise fault("objects", f"{where} has another label")

    tally.record("features", scene_error, f"the scene of {photo}")
    for pair in shown:
        tally.record("features", unlikeness[pair], f"object {pair.reference} of {photo}")
    tally.objects += len(shown)
    return sets_differ


def _count_strays(
    reference: Encoded,
    bundle: Encoded,
    distance: np.ndarray,
    unlikeness: np.ndarray,
    tally: Tally,
    photo: str,
) -> bool:
    """An object that either side shows strays unless the other has it, shown or not."""
    is_same = (distance <= tally.limits.objects) & (unlikeness <= tally.limits.features)
    is_same &= reference.labels[:, None] == bundle.labels
    pairs = _match(is_same, unlikeness)
    shown = [p for p in pairs if reference.mask[1 + p.reference] or bundle.mask[1 + p.bundle]]
    for pair in shown:
        tally.record("objects", distance[pair], f"object {pair.reference} of {photo}")
        tally.record("features", unlikeness[pair], f"object {pair.reference} of {photo}")
    # One object that moved is missing on both sides, and counts once.
    strays = max(
        len(set(np.flatnonzero(own.mask[1:])) - {pair[side] for pair in pairs})
        for side, own in enumerate((reference, bundle))
    )
    tally.objects += len(shown) + strays
    tally.strays += strays
    return strays > 0


def _relative_error(reference: np.ndarray, bundle: np.ndarray) -> np.ndarray:
    length = np.maximum(np.linalg.norm(reference, axis=-1), 1e-12)
    return np.asarray(np.linalg.norm(reference - bundle, axis=-1) / length)


def _match(is_close: np.ndarray, unlikeness: np.ndarray) -> list[_Pair]:
    """Pairs off objects with close boxes and scores. Features tell duplicate detections apart."""
    pairs: list[_Pair] = []
    for row, column in sorted(np.argwhere(is_close).tolist(), key=lambda at: unlikeness[*at]):
        if all(row != pair.reference and column != pair.bundle for pair in pairs):
            pairs.append(_Pair(row, column))
    return pairs
