"""Engines that turn photo files into captions. Each is opened in a process of its own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from gla.benchmarks.speed.baselines.runtimes import RUNTIMES, Built
from gla.bundle.reader import open_bundle
from gla.captioner import Captioner
from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import GlaError
from gla.photos.pixels import load_pixels
from gla.runtime.backends import open_stages
from gla.runtime.settings import Settings

STAGES = ("load", "encoder", "decoder")
_OPTIONS = SearchOptions()


class FilesToCaptions(Protocol):
    backend: str

    def caption(self, files: Sequence[Path]) -> list[str]: ...

    def stage_ms(self, files: Sequence[Path]) -> dict[str, float]:
        """Each stage's time for a photo, in batches like `files`."""


class Pipeline:
    """One stage after another, with the photos of a batch decoded on all the threads."""

    def __init__(
        self,
        backend: str,
        encode: Callable[[np.ndarray], Sequence[Any]],
        search: Callable[[Any, Any, SearchOptions], list[list[Hypothesis]]],
        vocabulary: Vocabulary,
        image_size: int,
        threads: int,
    ) -> None:
        self.backend, self._encode, self._search = backend, encode, search
        self._words, self._image_size = vocabulary.words, image_size
        self._loaders = ThreadPoolExecutor(threads)
        self._calls: list[dict[str, float]] = []  # each stage's milliseconds a photo

    def caption(self, files: Sequence[Path]) -> list[str]:
        self._calls.append({})
        with self._stage("load", len(files)):
            spread = self._loaders.map if len(files) > 1 else map
            pixels = np.stack(list(spread(self._load, files)))
        with self._stage("encoder", len(files)):
            features, mask, *_ = self._encode(pixels)
        with self._stage("decoder", len(files)):
            beams = self._search(features, mask, _OPTIONS)
        return [
            " ".join(self._words[token] for best in beam[:1] for token in best.tokens)
            for beam in beams
        ]

    def stage_ms(self, files: Sequence[Path]) -> dict[str, float]:
        """The medians of the calls so far, less the first, which was cold."""
        while len(self._calls) < 2 or (len(self._calls) - 1) * len(files) < 3:
            self.caption(files)
        warm = self._calls[1:]
        return {stage: float(np.median([call[stage] for call in warm])) for stage in STAGES}

    def _load(self, file: Path) -> np.ndarray:
        return load_pixels(file, self._image_size).square

    @contextlib.contextmanager
    def _stage(self, stage: str, photos: int) -> Iterator[None]:
        start = perf_counter()
        yield
        self._calls[-1][stage] = 1000 * (perf_counter() - start) / photos


class Gla:
    """The public Captioner, as a user calls it."""

    def __init__(self, bundle: Path, settings: Settings) -> None:
        self._bundle, self._settings = bundle, settings
        self._captioner = Captioner(
            bundle,
            settings.device,
            encoder=settings.encoder,
            batch_size=settings.batch_size,
            threads=settings.threads,
        )
        self.backend = f"{self._captioner.backend.encoder} + {self._captioner.backend.decoder}"

    def caption(self, files: Sequence[Path]) -> list[str]:
        return [caption.text for caption in self._captioner.caption(files)]

    def stage_ms(self, files: Sequence[Path]) -> dict[str, float]:
        """The Captioner may overlap its stages, so they are timed apart from it. This ends it."""
        self._captioner.close()
        bundle = open_bundle(self._bundle)
        with contextlib.closing(open_stages(bundle, self._settings)) as stages:
            sizes = bundle.manifest.image_size, self._settings.thread_count
            parts = stages.encoder.encode, stages.decoder.search
            return Pipeline(self.backend, *parts, bundle.vocabulary, *sizes).stage_ms(files)


def open_built(
    built: Built, vocabulary: Vocabulary, image_size: int, hidden_width: int
) -> Pipeline:
    encoder, decoder = built.load("encoder"), built.decoder(vocabulary, hidden_width)
    return Pipeline(
        RUNTIMES[built.engine].BACKEND,
        lambda pixels: encoder([pixels]),
        decoder.search,
        vocabulary,
        image_size,
        built.threads,
    )


def open_eager(folder: Path, settings: Settings) -> Pipeline:
    """In fp32 on a CPU, and in fp16 on a GPU."""
    import torch

    from gla.benchmarks.speed.baselines.torch_modules import at_its_fastest
    from gla.model.beam_search import beam_search
    from gla.model.checkpoint import load_checkpoint, load_encoder

    device, on_gpu = torch.device(settings.device), settings.needs_gpu
    if on_gpu and not torch.cuda.is_available():
        raise GlaError("this PyTorch cannot use the GPU")
    torch.set_num_threads(settings.thread_count)
    torch.backends.cudnn.benchmark = True
    checkpoint, dtype = load_checkpoint(folder), torch.float16 if on_gpu else torch.float32
    encoder = at_its_fastest(load_encoder(checkpoint.encoder_config)).to(device, dtype)
    decoder, vocabulary = checkpoint.decoder.to(device, dtype), checkpoint.vocabulary

    @torch.inference_mode()
    def encode(pixels: np.ndarray) -> Any:
        encoding = encoder(torch.from_numpy(pixels).to(device))
        if on_gpu:
            torch.cuda.synchronize(device)  # or its time would count as the decoder's
        return encoding

    return Pipeline(
        f"torch-{device.type}",
        encode,
        lambda *photos_and_options: beam_search(decoder, vocabulary, *photos_and_options),
        vocabulary,
        checkpoint.encoder_config.image_size,
        settings.thread_count,
    )
