"""gla's own engines: a bundle through the Captioner or the C library, and the decoder alone."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Beams, Engine, FilesToCaptions, ModelEngine, Pipeline
from gla.benchmarks.speed.engines.models import search_of, square_of
from gla.bundle.reader import open_bundle
from gla.kernels.arrays import Features
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.kernels.cuda.gpu import DeviceArray, Gpu
from gla.parity.libgla import Libgla
from gla.runtime.backends import open_stages
from gla.runtime.fused_encoder import FusedEncoder
from gla.runtime.protocols import DecoderBackend
from gla.runtime.settings import Settings


class _Captioning:
    def __init__(self, bundle: Path, settings: Settings) -> None:
        from gla.runtime.captioner import BundleCaptioner  # which needs Pillow

        self.captioner = BundleCaptioner(bundle, settings)
        self.backend = f"{self.captioner.backend.encoder} + {self.captioner.backend.decoder}"

    def caption(self, files: Sequence[Path]) -> list[str]:
        return [caption.text for caption in self.captioner.caption(files)]


@dataclass
class BundleEngine(Engine):
    """The public Captioner, as a user calls it, or with `library` the C library."""

    bundle: Path
    library: Path | None = None

    def fields(self, batch: int) -> Row:
        return super().fields(batch) | {"bundle": self.bundle.name}

    def open(self, batch: int) -> FilesToCaptions:
        route = self.bundle, replace(self.settings, batch_size=batch)
        return Libgla(self.library, *route) if self.library else _Captioning(*route)

    def profile(self, opened: FilesToCaptions, files: Sequence[Path]) -> Row:
        """The Captioner may overlap its stages, so they are timed apart from it."""
        if not isinstance(opened, _Captioning):
            return super().profile(opened, files)
        opened.captioner.close()
        bundle, settings = open_bundle(self.bundle), replace(self.settings, batch_size=len(files))
        with contextlib.closing(open_stages(bundle, settings)) as stages:
            search = partial(stages.decoder.search, options=search_of([bundle]))
            encoder, size = stages.encoder, bundle.manifest.image_size
            pipeline = Pipeline("", encoder.encode, search, bundle.vocabulary, size, settings)
            row = super().profile(pipeline, files)
            if isinstance(encoder, FusedEncoder):
                pixels = np.stack([square_of(file, size) for file in files])
                runs = [encoder.part_ms(pixels) for _ in range(2)]
                fastest = min(runs, key=lambda parts: sum(parts.values()))
                row["encoder_parts_ms"] = {part: ms / len(files) for part, ms in fastest.items()}
            return row


class FusedDecoder(ModelEngine):
    @property
    def backend(self) -> str:
        return self.decoder.name

    @cached_property
    def decoder(self) -> DecoderBackend:
        from gla.export.fold import fold

        model, precision = self.model, self.precision
        folded = model.shape, fold(model.decoder, precision), precision, model.vocabulary
        if self._gpu:
            return FusedCudaDecoder(*folded, self._gpu)
        return FusedCpuDecoder(*folded, self.settings.thread_count)

    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        placed: Features = features
        if gpu := self._gpu:
            with gpu.current():
                address = gpu.new_pool().allocate(features.nbytes, features)
            placed = DeviceArray(gpu, address, features.shape)
        return partial(self.decoder.search, placed, mask, self.model.options)

    @cached_property
    def _gpu(self) -> Gpu | None:
        return Gpu(self.settings.gpu_index) if self.settings.needs_gpu else None
