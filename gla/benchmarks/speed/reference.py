"""The PyTorch model that the bundles were exported from, and that the baselines start from."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from gla.benchmarks.sample import first_readable
from gla.benchmarks.speed.engines.base import Workload, best_captions
from gla.benchmarks.speed.engines.graph import Arrays, Graph
from gla.benchmarks.speed.engines.torch_modules import decoder_graphs, on_arrays, weights_key
from gla.bundle.reader import Bundle
from gla.core.files import key_of, sha256_of_file
from gla.errors import CheckpointError
from gla.parity.decoder import ReferenceDecoder
from gla.parity.reference import identity_faults
from gla.photos.finding import sample_photos
from gla.photos.pixels import load_pixels

CALIBRATION_PHOTOS = 32
_DECODER_CALIBRATION_PHOTOS = 8  # each gives a dozen steps


class Reference:
    def __init__(self, work: Workload, bundles: Sequence[Bundle]) -> None:
        self._work, self._model = work, work.load_model()
        self._encoder = self._model.encoder.requires_grad_(False)
        for bundle in bundles:
            model = replace(self._model, search_defaults=bundle.manifest.search_defaults)
            if fault := next(identity_faults(model, bundle), None):
                raise CheckpointError(f"{bundle.folder} was not exported from this model: {fault}")

    def caption(self, photo: Path) -> str:
        decoder = ReferenceDecoder(self._model.decoder, self._work.vocabulary)
        features, mask = self._encode(photo)
        beams = decoder.search(features, mask, self._work.options)
        return best_captions(beams, self._work.vocabulary)[0]

    def encoder_operations(self) -> int:
        """In one photo's matrix products and convolutions, at two for each multiply-add."""
        with FlopCounterMode(display=False) as counter:
            self._encode(sample_photos()[0])
        return int(counter.get_total_flops())

    def graphs(self, photos: Sequence[Path]) -> list[Graph]:
        """int8 is calibrated on the last of `photos`, since samples are taken from the first."""
        photos = first_readable(reversed(photos), CALIBRATION_PHOTOS, self._work.image_size)
        key, pixels = self._encoder_key(), cache(lambda: list(map(self._pixels, photos)))
        photos_key = key_of(key, list(map(sha256_of_file, photos)))
        encoder = Graph("encoder", key, self._encoder, pixels, photos_key)
        features = cache(lambda: list(map(self._encode, photos[:_DECODER_CALIBRATION_PHOTOS])))
        return [encoder, *decoder_graphs(self._model.decoder, self._work, features, photos_key)]

    def _encoder_key(self) -> str:
        """The features stand for the encoder's code, which a user may have edited."""
        features, _ = self._encode(sample_photos()[0])
        digest = hashlib.sha256(features.tobytes()).hexdigest()
        settings = asdict(self._encoder.config) | {"scene": None, "detector": None}  # paths
        return key_of(repr(settings), weights_key(self._encoder), digest)

    def _encode(self, photo: Path) -> Arrays:
        return list(on_arrays(self._encoder)(self._pixels(photo))[:2])

    def _pixels(self, photo: Path) -> Arrays:
        return [np.stack([load_pixels(photo, self._work.image_size).square])]
