"""What every engine is, and the pipeline that most of them share."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.beam_loop import BeamLoop
from gla.benchmarks.speed.engines.graph import Graph, Run
from gla.benchmarks.speed.engines.models import ExportedModel, Model, square_of
from gla.core.search import Hypothesis
from gla.core.vocabulary import Vocabulary
from gla.errors import GlaError, one_line
from gla.runtime.settings import Settings

STAGES = ("load", "encoder", "decoder")
_FEWEST_STAGE_PHOTOS = 5

Beams: TypeAlias = list[list[Hypothesis]]
Encode: TypeAlias = Callable[[np.ndarray], Sequence[Any]]  # pixels to features, mask and the rest
Search: TypeAlias = Callable[[Any, Any], Beams]  # from features and mask, as `Encode` gives them


class FilesToCaptions(Protocol):
    backend: str

    def caption(self, files: Sequence[Path]) -> list[str]: ...


@dataclass
class Engine:
    """One way to run a model. It is pickled after `prepare`, and opened in a process of its own."""

    name: str
    precision: str
    settings: Settings

    def fields(self, batch: int) -> Row:
        return {"engine": self.name, "precision": self.precision, "batch": batch}

    def suits(self, batch: int) -> bool:
        return True

    def prepare(self, batch: int) -> None:
        """Builds what the cache lacks."""

    def open(self, batch: int) -> FilesToCaptions:
        raise NotImplementedError

    def profile(self, opened: FilesToCaptions, files: Sequence[Path]) -> Row:
        """Where a photo's time goes, in batches like `files`. This may close `opened`."""
        return {"stages_ms": opened.stages_ms(files) if isinstance(opened, Pipeline) else {}}


@dataclass
class ModelEngine(Engine):
    """An engine that starts from the PyTorch model, and not from a bundle."""

    model: Model
    runtime: ClassVar[str]

    @property
    def backend(self) -> str:
        return f"{self.runtime}-{'cuda' if self.settings.needs_gpu else 'cpu'}"

    def open_encoder(self, model: ExportedModel, batch: int) -> Encode:
        raise NotImplementedError

    def open_decoder(self, batch: int) -> Search:
        raise NotImplementedError

    def decoder_call(self, features: np.ndarray, mask: np.ndarray) -> Callable[[], Beams]:
        """The decoder alone, with its inputs already where the encoder would leave them."""
        return partial(self.open_decoder(len(features)), features, mask)

    def open(self, batch: int) -> FilesToCaptions:
        model = self.model
        assert isinstance(model, ExportedModel)
        stages = self.open_encoder(model, batch), self.open_decoder(batch)
        return Pipeline(self.backend, *stages, model.vocabulary, model.image_size, self.settings)


@dataclass
class GraphEngine(ModelEngine):
    """A baseline whose runtime takes graphs. A subclass says how to build and to load one."""

    _files: dict[tuple[str, int], Path] = field(default_factory=dict)  # by graph and batch size

    def build(self, graph: Graph, batch: int) -> Path:
        raise NotImplementedError

    def load(self, graph: str, path: Path, batch: int) -> Run:
        """The step's outputs must be numpy arrays. Other graphs' may stay on the device."""
        raise NotImplementedError

    def prepare(self, batch: int) -> None:
        for graph in self.model.graphs:
            self._files[graph.name, batch] = self.build(graph, batch)

    def open_encoder(self, model: ExportedModel, batch: int) -> Encode:
        run = self._loaded("encoder", batch)
        return lambda pixels: run([pixels])

    def open_decoder(self, batch: int) -> Search:
        model, graphs = self.model, (self._loaded("prepare", batch), self._loaded("step", batch))
        return BeamLoop(*graphs, batch, model.shape.hidden_width, model.vocabulary, model.options)

    def _loaded(self, graph: str, batch: int) -> Run:
        path = self._files[graph, batch]
        try:
            return self.load(graph, path, batch)
        except GlaError:
            raise
        except Exception as error:  # the runtimes' exceptions share no other base
            raise GlaError(
                f"cannot load {path}; deleting its folder builds it again: {one_line(error)}"
            ) from error


class Pipeline:
    """One stage after another, with the photos of a batch decoded on all the threads."""

    def __init__(
        self,
        backend: str,
        encode: Encode,
        search: Search,
        vocabulary: Vocabulary,
        image_size: int,
        settings: Settings,
    ) -> None:
        self.backend, self._encode, self._search = backend, encode, search
        self._words, self._image_size = vocabulary.words, image_size
        self._loaders = ThreadPoolExecutor(settings.thread_count)
        self._clock: list[list[float]] = []  # each call's start, and the end of each stage

    def caption(self, files: Sequence[Path]) -> list[str]:
        self._clock.append(times := [perf_counter()])
        spread = self._loaders.map if len(files) > 1 else map
        pixels = np.stack(list(spread(lambda file: square_of(file, self._image_size), files)))
        times.append(perf_counter())
        features, mask, *_ = self._encode(pixels)
        times.append(perf_counter())
        beams = self._search(features, mask)
        times.append(perf_counter())
        return [" ".join(self._words[token] for token in tokens) for tokens in best_tokens(beams)]

    def stages_ms(self, files: Sequence[Path]) -> dict[str, float]:
        """The medians of the calls so far, less the first, which was cold."""
        while (len(self._clock) - 1) * len(files) < _FEWEST_STAGE_PHOTOS:
            self.caption(files)
        medians = 1000 * np.median(np.diff(self._clock[1:]), axis=0) / len(files)
        return dict(zip(STAGES, medians.tolist(), strict=True))


def best_tokens(beams: Beams) -> list[tuple[int, ...]]:
    return [beam[0].tokens if beam else () for beam in beams]
