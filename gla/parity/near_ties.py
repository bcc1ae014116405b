"""Parity for an encoder whose inner choices, at a near-tie, can change its objects altogether."""

import copy

import numpy as np
import torch

from gla.errors import ParityError
from gla.model.encoders.base import Encoder
from gla.parity.encoder import compare_encodings
from gla.parity.limits import Tally, fault
from gla.runtime.protocols import Encoded


def compare_photo(
    encoder: Encoder,
    pixels: np.ndarray,
    reference: Encoded,
    bundle: Encoded,
    tally: Tally,
    photo: str,
) -> bool:
    """Raise on a fault. Otherwise say whether a near-tie made the sets of objects differ."""
    threshold, limits = encoder.config.score_threshold, tally.limits
    try:
        return compare_encodings(reference, bundle, threshold, tally, photo)
    except ParityError:
        with torch.inference_mode():
            rivals = encoder.rivals(torch.tensor(pixels), limits.near_tie)
        if rivals is None:
            raise
    features, boxes, labels, scores, certain = (tensor.numpy() for tensor in rivals)

    # Each of the bundle's objects is compared, as usual, with a rival that stands in for it.
    shown = np.flatnonzero(bundle.mask[1:])
    rows = np.array(bundle.features)
    stand_in = copy.deepcopy(bundle)._replace(features=rows)
    rows[0], stand_in.mask[0] = reference.features[0], reference.mask[0]
    unused = np.ones(len(scores), bool)
    for index in shown:
        distance = np.maximum(
            np.abs(boxes - bundle.boxes[index]).max(-1), np.abs(scores - bundle.scores[index])
        )
        close = np.flatnonzero(
            unused & (labels == bundle.labels[index]) & (distance <= limits.objects)
        )
        if not close.size:
            raise fault(
                "objects",
                f"the bundle finds object {index} of {photo}, scored {bundle.scores[index]:.4f}, "
                "and no near-tie in the reference leads to it",
            )
        unlikeness = np.linalg.norm(features[close] - rows[1 + index], axis=-1)
        rival = close[unlikeness.argmin()]
        unused[rival] = False
        rows[1 + index] = features[rival]
        stand_in.boxes[index], stand_in.scores[index] = boxes[rival], scores[rival]
    compare_encodings(stand_in, bundle, threshold, tally, photo)

    if (missed := scores[certain & unused]).size:
        raise fault(
            "objects",
            f"the bundle misses an object of {photo}, scored {missed.max():.4f}, that no near-tie "
            "in the reference removes",
        )
    # Under wide limits few objects are certain. Still, near-ties swap objects more than drop them.
    clear = int((reference.scores > threshold + limits.near_tie).sum())
    if len(shown) < clear // 2:
        raise fault("objects", f"the bundle finds {len(shown)} of the {clear} objects of {photo}")
    return True
