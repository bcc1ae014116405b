"""The check that, at the runtime's own batch size, each photo gets its own results."""

from collections.abc import Sequence

import numpy as np

from gla.parity.limits import LIMITS
from gla.parity.sample import Photo, stacked
from gla.parity.tally import Tally
from gla.runtime.protocols import Encoded, EncoderBackend


def check_batch(encoder: EncoderBackend, size: int, photos: Sequence[Photo], tally: Tally) -> None:
    """A GPU may round a batch otherwise than one photo, so the results need not be equal."""
    order = np.arange(size) % len(photos)
    alone = [_parts(encoder.encode(photo.pixels[None]), 0) for photo in photos]
    together = encoder.encode(stacked(photos)[order])
    together = together._replace(features=np.asarray(together.features))
    for place, own in enumerate(order):
        found = _parts(together, place)
        distances = np.array(  # [photos, parts]
            [[np.linalg.norm(a - b) for a, b in zip(found, each, strict=True)] for each in alone]
        )
        is_far = distances[own, 0] > LIMITS[tally.precision].features * np.linalg.norm(found[0])
        is_anothers = (distances.min(0) < distances[own] / 2).any()
        tally.record("batch", is_far or is_anothers, f"photo {place + 1} of a batch of {size}")


def _parts(encoded: Encoded, photo: int) -> list[np.ndarray]:
    """The scene row, then each float output. Sorting hides rows that have only changed places."""
    outputs = [np.asarray(part)[photo] for part in encoded.outputs().values()]
    return [outputs[0][0], *(np.sort(part, 0) for part in outputs if part.dtype.kind == "f")]
