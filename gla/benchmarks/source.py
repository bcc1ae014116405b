"""The checkpoint behind a bundle. torch is imported only for what the cache lacks."""

import hashlib
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gla.benchmarks.speed.engines.graph import Arrays, cached_file
from gla.bundle.reader import Bundle
from gla.core.files import key_of, read_json, sha256_of_file, write_json
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError, GlaError
from gla.photos.pixels import load_pixels

if TYPE_CHECKING:
    from gla.model.checkpoint import Checkpoint
    from gla.model.encoders.base import Encoder

log = logging.getLogger("gla")
CALIBRATION_PHOTOS = 32
_DECODER_CALIBRATION_PHOTOS = 8  # each gives a dozen steps


class Source:
    def __init__(self, folder: Path, bundles: Sequence[Bundle]) -> None:
        """Refuses a checkpoint that cannot be the one that `bundles` came from."""
        if not (folder / "config.json").is_file():
            raise CheckpointError(
                f"{folder} is not a checkpoint: that is a folder with a config.json"
            )
        self.folder, self._manifest = folder, bundles[0].manifest
        config = read_json(folder / "config.json", CheckpointError)
        self.vocabulary = Vocabulary.read(folder / "vocabulary.json", CheckpointError)
        for bundle in bundles:
            _check_fit(folder, config, self.vocabulary, bundle)
        self._encoder_key = key_of(config["encoder"], _local_weights(config["encoder"]))
        weights = sha256_of_file(folder / "decoder.safetensors")
        self._decoder_key = key_of(config, weights, self.vocabulary.banned)

    @cached_property
    def checkpoint(self) -> "Checkpoint":
        from gla.model.checkpoint import load_checkpoint

        return load_checkpoint(self.folder)

    @cached_property
    def encoder(self) -> "Encoder":
        log.info("loading the reference from %s", self.folder)
        return self.checkpoint.load_encoder()

    def encode(self, pixels: np.ndarray) -> Arrays:
        from gla.benchmarks.speed.engines.torch_modules import on_arrays

        return on_arrays(self.encoder)([pixels])

    def reference_caption(self, photo: Path) -> str:
        pixels = self._pixels(photo)

        def write(path: Path) -> None:
            from gla.parity.decoder import ReferenceDecoder

            features, mask, *_ = self.encode(pixels)
            reference = ReferenceDecoder(self.checkpoint.decoder, self.vocabulary)
            (beam,) = reference.search(features, mask, SearchOptions())
            write_json(path, [token for best in beam[:1] for token in best.tokens])

        facts = [self._encoder_key, self._decoder_key, hashlib.sha256(pixels.data).hexdigest()]
        tokens = read_json(cached_file("caption.json", facts, write, logging.DEBUG), GlaError)
        return " ".join(self.vocabulary.words[token] for token in tokens)

    def _pixels(self, photo: Path) -> np.ndarray:
        return np.stack([load_pixels(photo, self._manifest.image_size).square])


def _check_fit(folder: Path, config: Any, vocabulary: Vocabulary, bundle: Bundle) -> None:
    manifest = bundle.manifest
    try:
        encoder, decoder = config["encoder"], config["decoder"]
        fits = {
            "vocabulary": vocabulary == bundle.vocabulary,
            "encoder": encoder.get("name", manifest.encoder) == manifest.encoder,
            "image size": encoder.get("image_size", manifest.image_size) == manifest.image_size,
            "number of objects": encoder.get("objects") in (None, manifest.decoder.features - 1),
            "feature width": decoder["feature_width"] == manifest.decoder.feature_width,
            "hidden width": decoder["hidden_width"] == manifest.decoder.hidden_width,
        }
    except (KeyError, TypeError, AttributeError) as cause:
        raise CheckpointError(f"{folder / 'config.json'}: not a gla config: {cause!r}") from cause
    for what, is_same in fits.items():
        if not is_same:
            raise CheckpointError(
                f"{bundle.folder} was not exported from {folder}: it has another {what}"
            )


def _local_weights(encoder: dict[str, Any]) -> list[tuple[str, int, int]]:
    """The size and date of the encoder's weight files, which may change under the same name."""
    places = [Path(str(encoder.get(network))) for network in ("detector", "scene")]
    files = [file for place in places for file in (place, *place.glob("*")) if file.is_file()]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
