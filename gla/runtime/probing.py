"""A GPU's encoder must give the reference's outputs before it captions anything."""

import math

import numpy as np

from gla.bundle.manifest import PROBE
from gla.bundle.probe import Probe
from gla.bundle.reader import Bundle
from gla.core.shipped import DEFAULT_MODEL, model_folder
from gla.errors import WrongEngineError
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.protocols import EncoderBackend


def check_encoder(encoder: EncoderBackend, bundle: Bundle, batch_size: int) -> None:
    """Tries one photo at a time, and then a full batch, for which other kernels may run."""
    probe = bundle.read_probe() if PROBE in bundle.manifest.files else _probe_from_cpu(bundle)
    for size in sorted({1, batch_size}):
        copies = math.ceil(size / len(probe.pixels))
        _check_batches(encoder, bundle, probe, size, [probe.pixels] * copies)
        if copies > 1:  # equal photos would hide an engine that mixes up those of a batch
            negatives = [~probe.pixels] * (copies - 1)
            _check_batches(encoder, bundle, probe, size, [*negatives, probe.pixels])


def _check_batches(
    encoder: EncoderBackend, bundle: Bundle, probe: Probe, size: int, groups: list[np.ndarray]
) -> None:
    """Encodes `groups` in batches of `size`, and judges those that are the probe's photos."""
    pixels, features, masks = np.concatenate(groups), [], []
    for first in range(0, len(pixels), size):
        found = encoder.encode(pixels[first : first + size])
        features.append(np.asarray(found.features))
        masks.append(found.mask)
    outputs = (np.split(np.concatenate(output), len(groups)) for output in (features, masks))
    for group, rows, mask in zip(groups, *outputs, strict=True):
        fault = probe.fault(rows, mask, found.boxes.shape[1], bundle.manifest.precision)
        if fault and group is probe.pixels:
            raise WrongEngineError(
                f"{encoder.name} does not give the reference's outputs at batch {size}: {fault}"
            )


def _probe_from_cpu(bundle: Bundle) -> Probe:
    """Bundles before format 4 have none, but their export was checked on the CPU."""
    from gla.photos.pixels import load_pixels  # the decoder's benchmark runs without Pillow

    photo = model_folder(DEFAULT_MODEL).with_name("cat.png")
    pixels = load_pixels(photo, bundle.manifest.image_size).square[None]
    found = OnnxEncoder(bundle, 1).encode(pixels)
    return Probe(pixels, np.asarray(found.features), found.mask)
