"""The PyTorch model that the baselines start from. torch loads only for what the cache lacks."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gla.benchmarks.machine import versions_of
from gla.benchmarks.speed.engines.graph import Arrays, Graph, cached_file
from gla.bundle.reader import Bundle
from gla.core.files import key_of, read_json, sha256_of_file, write_json
from gla.core.folded import DecoderShape
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError, GlaError

if TYPE_CHECKING:
    from gla.model.checkpoint import Checkpoint
    from gla.model.decoder import AttentionDecoder
    from gla.model.encoders.base import Encoder

log = logging.getLogger("gla")
CALIBRATION_PHOTOS = 32
_DECODER_CALIBRATION_PHOTOS = 8  # each gives a dozen steps


@dataclass
class Model:
    """A decoder, and the search that every engine runs on it."""

    shape: DecoderShape
    vocabulary: Vocabulary
    options: SearchOptions
    decoder_key: str  # changes with the weights
    calibration_key: str

    @property
    def decoder(self) -> "AttentionDecoder":
        raise NotImplementedError

    @property
    def calibration_features(self) -> list[Arrays]:
        """A few photos' features and masks, each a batch of one."""
        raise NotImplementedError

    def graphs(self) -> list[Graph]:
        shape, beam = self.shape, self.options.beam_size

        def photos(batch: int, *widths: int) -> Arrays:
            rows = [np.zeros((batch, shape.features, width), np.float32) for width in widths]
            return *rows, np.ones((batch, shape.features), bool)

        def step_example(batch: int) -> Arrays:
            state = (np.zeros((batch, beam, shape.hidden_width), np.float32) for _ in range(4))
            memory = photos(batch, shape.feature_width, shape.attention_width)
            return np.zeros((batch, beam), np.int64), *state, *memory

        def step() -> Any:
            return _torch_modules().Step(self.decoder, self.vocabulary, self.options)

        return [
            Graph(
                "prepare",
                self.decoder_key,
                lambda: _torch_modules().Prepare(self.decoder),
                lambda batch: photos(batch, shape.feature_width),
                lambda: self.calibration_features,
                self.calibration_key,
            ),
            Graph(
                "step",
                key_of(self.decoder_key, asdict(self.options)),
                step,
                step_example,
                lambda: step().typical_inputs(self.calibration_features),
                self.calibration_key,
            ),
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what has been loaded: a worker loads what it needs, in its own time."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass
class CheckpointModel(Model):
    """The checkpoint behind the bundles, with their default search."""

    folder: Path
    encoder_key: str
    image_size: int
    calibration_photos: Sequence[Path]

    @classmethod
    def behind(cls, bundles: Sequence[Bundle], folder: Path, photos: Sequence[Path]) -> Self:
        """int8 is calibrated on the last of `photos`, since samples are taken from the first."""
        from gla.benchmarks.sample import first_readable

        if not (folder / "config.json").is_file():
            raise CheckpointError(
                f"{folder} is not a checkpoint: that is a folder with a config.json"
            )
        config = read_json(folder / "config.json", CheckpointError)
        vocabulary = Vocabulary.read(folder / "vocabulary.json", CheckpointError)
        manifest = bundles[0].manifest
        for bundle in bundles:
            _check_fit(folder, config, vocabulary, bundle)
        encoder_key = key_of(config["encoder"], _encoder_files(folder, config["encoder"]))
        weights = sha256_of_file(folder / "decoder.safetensors")
        chosen = first_readable(reversed(photos), CALIBRATION_PHOTOS, manifest.image_size)
        return cls(
            manifest.decoder,
            vocabulary,
            search_of(bundles),
            key_of(config["decoder"], asdict(manifest.decoder), weights, vocabulary.banned),
            key_of(encoder_key, [sha256_of_file(photo) for photo in chosen]),
            folder,
            encoder_key,
            manifest.image_size,
            chosen,
        )

    @cached_property
    def checkpoint(self) -> "Checkpoint":
        from gla.model.checkpoint import load_checkpoint

        log.info("loading the reference from %s", self.folder)
        return load_checkpoint(self.folder)

    @property
    def decoder(self) -> "AttentionDecoder":
        return self.checkpoint.decoder

    @cached_property
    def encoder(self) -> "Encoder":
        return self.checkpoint.load_encoder().requires_grad_(False)

    @cached_property
    def calibration_features(self) -> list[Arrays]:
        photos = self.calibration_photos[:_DECODER_CALIBRATION_PHOTOS]
        return [self._encode(self._pixels(photo)) for photo in photos]

    def graphs(self) -> list[Graph]:
        encoder = Graph(
            "encoder",
            self.encoder_key,
            lambda: self.encoder,
            lambda batch: [np.zeros((batch, self.image_size, self.image_size, 3), np.uint8)],
            lambda: [[self._pixels(photo)] for photo in self.calibration_photos],
            self.calibration_key,
        )
        return [encoder, *super().graphs()]

    def reference_caption(self, photo: Path) -> str:
        pixels = self._pixels(photo)

        def write(path: Path) -> None:
            from gla.parity.decoder import ReferenceDecoder

            reference = ReferenceDecoder(self.decoder, self.vocabulary)
            features, mask = self._encode(pixels)
            (beam,) = reference.search(features, mask, self.options)
            write_json(path, [token for best in beam[:1] for token in best.tokens])

        digest = hashlib.sha256(pixels.data).hexdigest()
        facts = [self.encoder_key, self.decoder_key, asdict(self.options), digest]
        tokens = read_json(cached_file("caption.json", facts, write, logging.DEBUG), GlaError)
        return " ".join(self.vocabulary.words[token] for token in tokens)

    def encoder_operations(self) -> int:
        """In one photo's matrix products and convolutions, at two for each multiply-add."""

        def write(path: Path) -> None:
            from torch.utils.flop_counter import FlopCounterMode

            with FlopCounterMode(display=False) as counter:
                self._encode(self._pixels(self.calibration_photos[0]))
            write_json(path, counter.get_total_flops())

        facts = [self.encoder_key, versions_of("torch", "transformers")]
        return int(read_json(cached_file("operations.json", facts, write), GlaError))

    def _encode(self, pixels: np.ndarray) -> Arrays:
        return list(_torch_modules().on_arrays(self.encoder)([pixels])[:2])

    def _pixels(self, photo: Path) -> np.ndarray:
        return np.stack([square_of(photo, self.image_size)])


def square_of(photo: Path, image_size: int) -> np.ndarray:
    from gla.photos.pixels import load_pixels  # the decoder benchmark runs without Pillow

    return load_pixels(photo, image_size).square


def search_of(bundles: Sequence[Bundle]) -> SearchOptions:
    """The search that these bundles run by default, and that the baselines must run too."""
    first, *others = (SearchOptions.of(bundle.manifest.search_defaults) for bundle in bundles)
    for bundle, options in zip(bundles[1:], others, strict=True):
        if options != first:
            raise GlaError(
                f"{bundle.folder} has other search defaults than {bundles[0].folder}, so their "
                "times cannot be compared; give each a run of its own"
            )
    return first


def _torch_modules() -> ModuleType:
    from gla.benchmarks.speed.engines import torch_modules

    return torch_modules


def _check_fit(folder: Path, config: Any, vocabulary: Vocabulary, bundle: Bundle) -> None:
    """Refuses a checkpoint that cannot be the one that `bundle` came from."""
    manifest = bundle.manifest
    try:
        encoder, decoder = config["encoder"], config["decoder"]
        fits = {
            "vocabulary": vocabulary == bundle.vocabulary,
            "encoder": encoder.get("name", manifest.encoder) == manifest.encoder,
            "image size": encoder.get("image_size", manifest.image_size) == manifest.image_size,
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


def _encoder_files(folder: Path, encoder: dict[str, Any]) -> list[Any]:
    """What identifies the encoder's local weights, which may change under the same name."""
    places = [Path(str(encoder.get(network))) for network in ("detector", "scene")]
    files = [file for place in places for file in (place, *place.glob("*")) if file.is_file()]
    networks = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    return [*networks, *map(sha256_of_file, folder.glob("encoder.safetensors"))]
