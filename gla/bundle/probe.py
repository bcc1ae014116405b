"""A few photos and the reference's rows for them, which a new GPU engine must reproduce."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from gla.bundle.manifest import PROBE

# A row's error over its length. These are the parity gate's limits for the scene row.
ROW_LIMITS = {"fp32": 1e-3, "fp16": 5e-2, "int8": 0.4}


class Probe(NamedTuple):
    pixels: NDArray[np.uint8]  # [P, S, S, 3]
    features: NDArray[np.float32]  # [P, F, D]
    mask: NDArray[np.bool_]  # [P, F]

    def write(self, bundle: Path) -> None:
        tensors = {name: np.ascontiguousarray(part) for name, part in self._asdict().items()}
        (bundle / PROBE).write_bytes(save(tensors))

    def fault(
        self, features: NDArray[Any], mask: NDArray[np.bool_], objects: int, precision: str
    ) -> str | None:
        """What is wrong with an encoder's outputs for `pixels`. docs/bundle.md has the rule."""
        if not np.isfinite(features).all():
            return "its features hold NaN or infinity"
        limit = ROW_LIMITS[precision]
        if self._matches(features, mask, slice(1), limit) < self.mask[:, 0].sum():
            return f"its scene row is off by more than {limit:.1%}"
        for kind, rows in (("object", slice(1, 1 + objects)), ("other", slice(1 + objects, None))):
            # A near-tie in a top-k, in NMS or at a threshold may reorder, swap or mask a row.
            matches, expected = self._matches(features, mask, rows, limit), self.mask[:, rows].sum()
            if matches < expected // 2:
                return f"only {matches} of {expected} {kind} rows are within {limit:.1%}"
        return None

    def _matches(
        self, features: NDArray[Any], mask: NDArray[np.bool_], rows: slice, limit: float
    ) -> int:
        """How many of the probe's unmasked `rows` are near one of their photo's in `features`."""
        expected, found = (part[:, rows].astype(np.float64) for part in (self.features, features))
        lengths = np.square(expected).sum(-1)[:, :, None]  # [P, R, 1], squared like the distances
        distances = (
            lengths - 2 * expected @ found.swapaxes(1, 2) + np.square(found).sum(-1)[:, None]
        )
        is_near = (distances <= limit**2 * lengths) & mask[:, None, rows]  # [P, R, R]
        return int((is_near.any(-1) & self.mask[:, rows]).sum())
