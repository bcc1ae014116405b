"""The PyTorch model that the baselines start from. A worker loads torch only if it runs it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gla.benchmarks.speed.engines.graph import Arrays, Graph
from gla.bundle.reader import Bundle
from gla.core.files import key_of, sha256_of_file
from gla.core.folded import DecoderShape
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError, GlaError

if TYPE_CHECKING:
    from torch import nn

    from gla.model.decoder import AttentionDecoder
    from gla.parity.reference import LoadedModel

CALIBRATION_PHOTOS = 32
_DECODER_CALIBRATION_PHOTOS = 8  # each gives a dozen steps


@dataclass(kw_only=True)
class Model:
    """A decoder, and the search that every engine runs on it."""

    shape: DecoderShape
    vocabulary: Vocabulary
    options: SearchOptions

    @property
    def decoder(self) -> "AttentionDecoder":
        raise NotImplementedError

    @property
    def calibration_features(self) -> list[Arrays]:
        """A few photos' features and masks, each a batch of one."""
        raise NotImplementedError

    @property
    def calibration_key(self) -> str:
        raise NotImplementedError

    @cached_property
    def graphs(self) -> list[Graph]:
        from gla.benchmarks.speed.engines.torch_modules import Prepare, Step

        shape, beam = self.shape, self.options.beam_size

        def photos(batch: int, widths: Sequence[int] = (shape.feature_width,)) -> Arrays:
            rows = [np.zeros((batch, shape.features, width), np.float32) for width in widths]
            return *rows, np.ones((batch, shape.features), bool)

        def step_example(batch: int) -> Arrays:
            state = (np.zeros((batch, beam, shape.hidden_width), np.float32) for _ in range(4))
            memory = photos(batch, (shape.feature_width, shape.attention_width))
            return np.zeros((batch, beam), np.int64), *state, *memory

        def typical_steps() -> list[Arrays]:
            return step.typical_inputs(self.calibration_features)

        step = Step(self.decoder, self.vocabulary, self.options)
        key = key_of(asdict(self.decoder.config), asdict(shape), _weights_key(self.decoder))
        step_key = key_of(key, asdict(self.options), asdict(self.vocabulary))
        return [
            Graph("prepare", key, Prepare(self.decoder), photos, lambda: self.calibration_features),
            Graph("step", step_key, step, step_example, typical_steps),
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what has been loaded: a worker loads what it needs, in its own time."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(kw_only=True)
class ExportedModel(Model):
    """The model that the bundles were exported from, with their default search."""

    source: str | Path  # as gla-export takes it,
    source_options: Mapping[str, Any]  # with these options
    image_size: int
    calibration_photos: Sequence[Path]

    @classmethod
    def behind(
        cls, bundles: Sequence[Bundle], source: str | Path, photos: Sequence[Path], **options: Any
    ) -> Self:
        """int8 is calibrated on the last of `photos`, since samples are taken from the first."""
        from gla.benchmarks.sample import first_readable
        from gla.parity.reference import identity_faults

        manifest = bundles[0].manifest
        size = manifest.image_size
        model = cls(
            shape=manifest.decoder,
            vocabulary=bundles[0].vocabulary,
            options=search_of(bundles),
            source=source,
            source_options=options,
            image_size=size,
            calibration_photos=first_readable(reversed(photos), CALIBRATION_PHOTOS, size),
        )
        for bundle in bundles:
            loaded = replace(model.loaded, search_defaults=bundle.manifest.search_defaults)
            if fault := next(identity_faults(loaded, bundle), None):
                raise CheckpointError(f"{bundle.folder} was not exported from {source}: {fault}")
        return model

    @cached_property
    def loaded(self) -> "LoadedModel":
        return load_reference(self.source, self.source_options)

    @property
    def decoder(self) -> "AttentionDecoder":
        return self.loaded.decoder

    @cached_property
    def encoder(self) -> "nn.Module":
        return self.loaded.encoder.requires_grad_(False)

    @cached_property
    def calibration_features(self) -> list[Arrays]:
        return list(map(self._encode, self.calibration_photos[:_DECODER_CALIBRATION_PHOTOS]))

    @cached_property
    def calibration_key(self) -> str:
        return key_of(self._encoder_key, list(map(sha256_of_file, self.calibration_photos)))

    @cached_property
    def _encoder_key(self) -> str:
        """The features stand for the encoder's code, which a user may have edited."""
        from gla.photos.finding import sample_photos

        features, _ = self._encode(sample_photos()[0])
        digest = hashlib.sha256(features.tobytes()).hexdigest()
        settings = asdict(self.loaded.encoder.config) | {"scene": None, "detector": None}  # paths
        return key_of(repr(settings), _weights_key(self.encoder), digest)

    @cached_property
    def graphs(self) -> list[Graph]:
        encoder = Graph(
            "encoder",
            self._encoder_key,
            self.encoder,
            lambda batch: [np.zeros((batch, self.image_size, self.image_size, 3), np.uint8)],
            lambda: [[self._pixels(photo)] for photo in self.calibration_photos],
        )
        return [encoder, *super().graphs]

    def reference_caption(self, photo: Path) -> str:
        from gla.parity.decoder import ReferenceDecoder

        features, mask = self._encode(photo)
        reference = ReferenceDecoder(self.decoder, self.vocabulary)
        (beam,) = reference.search(features, mask, self.options)
        return " ".join(self.vocabulary.words[token] for best in beam[:1] for token in best.tokens)

    def encoder_operations(self) -> int:
        """In one photo's matrix products and convolutions, at two for each multiply-add."""
        from torch.utils.flop_counter import FlopCounterMode

        with FlopCounterMode(display=False) as counter:
            self._encode(self.calibration_photos[0])
        return int(counter.get_total_flops())

    def _encode(self, photo: Path) -> Arrays:
        from gla.benchmarks.speed.engines.torch_modules import on_arrays

        return list(on_arrays(self.encoder)([self._pixels(photo)])[:2])

    def _pixels(self, photo: Path) -> np.ndarray:
        return np.stack([square_of(photo, self.image_size)])


def load_reference(source: str | Path, options: Mapping[str, Any]) -> "LoadedModel":
    from gla.importing.sources import load_model
    from gla.parity.reference import LoadedModel

    return LoadedModel(*load_model(source, **options))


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


def _weights_key(module: "nn.Module") -> str:
    digest = hashlib.sha256()
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor.numpy(force=True).tobytes())
    return digest.hexdigest()
