"""Checking a newly built bundle against what its model gave in PyTorch, for one photo."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from gla.bundle.reader import open_bundle
from gla.errors import ParityError
from gla.photos.pixels import load_pixels
from gla.runtime.backends import open_stages
from gla.runtime.settings import Settings

PHOTO = Path(__file__).parent / "models" / "cat.png"


class Differences(NamedTuple):
    scene: float  # the error of the scene row, relative to its length
    rows: float  # the median of that over the other unmasked rows, each against its nearest
    words: float  # the mean error of the log-probabilities of the reference's caption


LIMITS = {
    "fp32": Differences(1e-3, 1e-3, 1e-3),
    "fp16": Differences(5e-2, 5e-2, 5e-2),
    "int8": Differences(0.4, 0.4, 0.2),
}


class Reference(NamedTuple):
    features: NDArray[np.float32]  # [F, D]
    mask: NDArray[np.bool_]  # [F]
    tokens: NDArray[np.int64]  # [1+T] the start token, then the caption
    log_probabilities: NDArray[np.float32]  # [T] of the caption's words

    @classmethod
    def read(cls, path: Path) -> "Reference":
        return cls(**load_file(path))

    def write(self, path: Path) -> None:
        path.write_bytes(save(self._asdict()))

    def check(self, folder: Path, precision: str) -> None:
        found, limits = self.differences(folder), LIMITS[precision]
        for what, difference, limit in zip(found._fields, found, limits, strict=True):
            if not difference <= limit:
                raise ParityError(
                    f"the {precision} bundle built here does not give the model's reference "
                    f"outputs ({what} off by {difference:.2g}, limit {limit:g}), and was not "
                    "kept; try another precision, or another version of onnxruntime"
                )

    def differences(self, folder: Path) -> Differences:
        bundle = open_bundle(folder)
        pixels = load_pixels(PHOTO, bundle.manifest.image_size).square
        with contextlib.closing(open_stages(bundle, Settings("cpu"))) as stages:
            rows = np.asarray(stages.encoder.encode(pixels[None]).features)[0]  # [F, D]
            forced = stages.decoder.force(
                self.features[None], self.mask[None], self.tokens[None, :-1]
            )
        expected = self.features[1:][self.mask[1:]]
        # Near-ties may order the rows differently.
        nearest = _relative_error(rows[None, 1:], expected[:, None]).min(1)
        said = forced.log_probabilities[0, np.arange(len(self.tokens) - 1), self.tokens[1:]]
        return Differences(
            float(_relative_error(rows[0], self.features[0])),
            float(np.median(nearest)),
            float(np.abs(said - self.log_probabilities).mean()),
        )


def _relative_error(found: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1))
