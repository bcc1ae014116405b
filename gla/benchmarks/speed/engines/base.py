"""What every engine is, and the pipeline that most of them share."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol, TypeAlias

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.core.folded import DecoderShape
from gla.core.search import Hypothesis, SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import GlaError
from gla.runtime.settings import Settings

STAGES = ("load", "encoder", "decoder")
_FEWEST_STAGE_PHOTOS = 5

Beams: TypeAlias = list[list[Hypothesis]]
Encode: TypeAlias = Callable[[np.ndarray], Sequence[Any]]  # pixels to features, mask and the rest
Search: TypeAlias = Callable[[Any, Any], Beams]  # from features and mask, as `Encode` gives them


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What every engine runs. It holds no weights: an engine loads its own, in its own time."""

    shape: DecoderShape
    vocabulary: Vocabulary
    options: SearchOptions
    load_model: Callable[[], Any]  # PyTorch's, with a `decoder` and, for photos, an `encoder`
    image_size: int = 0


class FilesToCaptions(Protocol):
    backend: str

    def caption(self, files: Sequence[Path]) -> list[str]: ...


@dataclass
class Engine:
    """One way to run a model. For photos, it is pickled and opened in a process of its own."""

    name: str
    precision: str
    settings: Settings
    work: Workload

    def suits(self, batch: int) -> bool:
        return True

    def open_encoder(self, batch: int) -> Encode:
        raise NotImplementedError

    def open_decoder(self, batch: int) -> Search:
        raise NotImplementedError

    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        """The decoder alone, with its inputs already where the encoder would leave them."""
        return partial(self.open_decoder(len(features)), features, mask)

    def open(self, batch: int) -> FilesToCaptions:
        return Pipeline(self, self.open_encoder(batch), self.open_decoder(batch))


class Pipeline:
    """One stage after another, with the photos of a batch decoded on all the threads."""

    backend = ""  # a baseline's name says it all

    def __init__(self, engine: Engine, encode: Encode, search: Search) -> None:
        self._work, self._encode, self._search = engine.work, encode, search
        self._loaders = ThreadPoolExecutor(engine.settings.thread_count)
        self._clock: list[list[float]] = []  # each call's start, and the end of each stage

    def caption(self, files: Sequence[Path]) -> list[str]:
        self._clock.append(times := [perf_counter()])
        pixels = self.load(files)
        times.append(perf_counter())
        features, mask, *_ = self._encode(pixels)
        times.append(perf_counter())
        beams = self._search(features, mask)
        times.append(perf_counter())
        return best_captions(beams, self._work.vocabulary)

    def load(self, files: Sequence[Path]) -> np.ndarray:
        from gla.photos.pixels import load_pixels  # the decoder benchmark runs without Pillow

        spread, size = self._loaders.map if len(files) > 1 else map, self._work.image_size
        return np.stack(list(spread(lambda file: load_pixels(file, size).square, files)))

    def profile(self, files: Sequence[Path]) -> Row:
        """A photo's time in each stage: the median of the calls so far, less the cold first one."""
        while (len(self._clock) - 1) * len(files) < _FEWEST_STAGE_PHOTOS:
            Pipeline.caption(self, files)
        medians = 1000 * np.median(np.diff(self._clock[1:]), axis=0) / len(files)
        return {"stages_ms": dict(zip(STAGES, medians.tolist(), strict=True))}


def best_captions(beams: Beams, vocabulary: Vocabulary) -> list[str]:
    best = (beam[0].tokens if beam else () for beam in beams)
    return [" ".join(vocabulary.words[token] for token in tokens) for tokens in best]


def load_reference(source: str | Path, options: Mapping[str, Any]) -> Any:
    """Whatever gla-export takes. A process imports torch only if it calls this."""
    from gla.importing.sources import load_model

    return load_model(source, **options)


def start_torch(settings: Settings) -> Any:
    import torch

    if settings.needs_gpu:
        if not torch.cuda.is_available():
            raise GlaError("this PyTorch cannot use the GPU; install a build of it for CUDA")
        torch.cuda.set_device(settings.gpu_index)
        torch.backends.cudnn.benchmark = True
    torch.set_num_threads(settings.thread_count)
    return torch
