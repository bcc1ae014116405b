"""Checking a newly built bundle against what its model gave in PyTorch, for one photo."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from gla.bundle.reader import Bundle
from gla.core.cpus import allowed_cpus
from gla.errors import ParityError
from gla.parity.layers.decoder_weights import check_decoder_weights
from gla.parity.layers.files import Graphs, LayerCheck
from gla.parity.limits import LIMITS
from gla.parity.tally import Report
from gla.runtime.backends import open_stages
from gla.runtime.settings import Settings

PHOTO = Path(__file__).parent / "models" / "cat.png"
# The mean error of the log-probabilities of the reference's caption.
WORD_LIMITS = {"fp32": 1e-3, "fp16": 5e-2, "int8": 0.2}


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

    def check(self, bundle: Bundle) -> None:
        """Run the bundle as the runtime will. Rounding leaves these limits wide."""
        precision = bundle.manifest.precision
        with contextlib.closing(open_stages(bundle, Settings("cpu"))) as stages:
            scene = np.asarray(stages.encoder.encode(bundle.read_probe().pixels).features)[0, 0]
            inputs = self.features[None], self.mask[None], self.tokens[None, :-1]
            predicted = stages.decoder.force(*inputs).log_probabilities[0]  # [T, V]
        said = predicted[np.arange(len(predicted)), self.tokens[1:]]
        scene_error = np.linalg.norm(scene - self.features[0]) / np.linalg.norm(self.features[0])
        for what, difference, limit in (
            ("scene", scene_error, LIMITS[precision].features),
            ("words", np.abs(said - self.log_probabilities).mean(), WORD_LIMITS[precision]),
        ):
            if not difference <= limit:
                raise ParityError(
                    f"the {precision} bundle built here does not give the model's reference "
                    f"outputs ({what} off by {difference:.2g}, limit {limit:g}), and was not "
                    "kept; try another precision, or another version of onnxruntime"
                )


def check_layers(
    bundle: Bundle, graphs: Graphs, state: Mapping[str, NDArray[Any]], image_in_candidate: bool
) -> None:
    """The gate's exact check: each layer against `graphs`, and those against PyTorch in fp32."""
    probe, report = bundle.read_probe(), Report(bundle.manifest.precision)
    found = LayerCheck(bundle, graphs, allowed_cpus(), report).run(probe.pixels)
    check_decoder_weights(bundle, state, image_in_candidate, report)
    report.raise_on_fault()
    if fault := probe.fault(np.asarray(found.features), found.mask, found.boxes.shape[1], "fp32"):
        raise ParityError(f"the fp32 encoder built here is not the model: {fault}")
