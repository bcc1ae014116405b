"""The baselines that run graphs: the model's parts, their plain ONNX export, and the cache."""

import contextlib
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gla.benchmarks.machine import versions_of
from gla.benchmarks.speed.engines.base import Beams, Encode, Engine, Search, Workload
from gla.core.files import cache_folder, key_of
from gla.core.outputs import staged_folder
from gla.errors import GlaError, one_line
from gla.runtime.numpy_search import Shortlist, numpy_search

log = logging.getLogger("gla")
RECIPE = 4  # raise it when a baseline is built in another way, so that the cache is not reused
# The names of the nodes that the model asks to keep in float. Every baseline grants that too.
FP32_NODES = r"[^/]*_fp32[./].*"

Arrays: TypeAlias = Sequence[np.ndarray]
# A loaded graph. Its outputs may last only until its next call.
Run: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


@dataclass(frozen=True)
class Graph:
    """Every input and output has the batch first."""

    name: str
    key: str
    module: Any  # PyTorch's
    calibration: Callable[[], list[Arrays]]  # typical inputs, each a batch of one; slow to make
    calibration_key: str

    def example(self, batch: int) -> list[np.ndarray]:
        return [part.repeat(batch, 0) for part in self.calibration()[0]]

    def export_facts(self) -> list[Any]:
        return [self.key, versions_of("torch", "transformers", "onnxruntime", "onnxruntime-gpu")]

    def plain_onnx(self, precision: str = "fp32") -> Path:
        """It has none of the tuning of a bundle's graphs."""
        export = partial(self._export, precision)
        return cached_file(f"{self.name}-{precision}.onnx", self.export_facts(), export)

    def _export(self, precision: str, path: Path) -> None:
        import onnx
        import torch

        from gla.export.graphs import TRACED_BATCH, optimise, trace
        from gla.export.half import to_half
        from gla.export.own_graph import own_encoder_graph
        from gla.importing.own_encoder import OwnEncoder

        if precision == "fp16":  # TensorRT and ONNX Runtime run in fp16 only what is written so
            return onnx.save(to_half(onnx.load(self.plain_onnx()), self.name), path)
        if isinstance(self.module, OwnEncoder):  # a user's code may need gla-export's help
            model = own_encoder_graph(self.module)
        else:
            example = map(torch.from_numpy, self.example(TRACED_BATCH))
            inputs = {f"input_{i}": tensor for i, tensor in enumerate(example)}
            results = self.module(*inputs.values())
            outputs = [f"output_{i}" for i, result in enumerate(results) if result is not None]
            # The exporter's usual clean-up, which folds constants and removes sequence operators.
            model = optimise(trace(self.module, inputs, outputs))
        del model.graph.value_info[:]  # they know the batch axis by the exporter's name for it
        onnx.save(model, path)


def cached_file(name: str, facts: Sequence[Any], build: Callable[[Path], object]) -> Path:
    """The file that `build` writes, with any that it puts beside it, made once for `facts`."""
    folder = cache_folder() / "benchmarks" / f"{Path(name).stem}-{key_of(RECIPE, *facts)}"
    if not (folder / name).exists():
        log.info("preparing %s, once", folder / name)
        # Compilers and quantisers print their progress where the results go.
        with staged_folder(folder) as staging, contextlib.redirect_stdout(sys.stderr):
            build(staging / name)
    return folder / name


@dataclass
class GraphEngine(Engine):
    """A subclass says how to build a graph into a cached file, and how to load that file."""

    _files: dict[tuple[str, int], Path] = field(default_factory=dict)  # by graph and batch size

    def build(self, graph: Graph, batch: int) -> Path:
        raise NotImplementedError

    def load(self, graph: str, path: Path, batch: int) -> Run:
        """The step's outputs must be numpy arrays. Other graphs' may stay on the device."""
        raise NotImplementedError

    def prepare(self, graphs: Sequence[Graph], batch: int) -> None:
        self._files |= {(graph.name, batch): self.build(graph, batch) for graph in graphs}

    def open_encoder(self, batch: int) -> Encode:
        run = self._loaded("encoder", batch)
        return lambda pixels: run([pixels])

    def open_decoder(self, batch: int) -> Search:
        graphs = self._loaded("prepare", batch), self._loaded("step", batch)
        return partial(search_on_graphs, *graphs, self.work, batch)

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


def search_on_graphs(prepare: Run, step: Run, work: Workload, batch: int, *photos: Any) -> Beams:
    """The step scores each hypothesis's best words, followed by those of the prefix."""
    memory, forced = prepare(photos), len(work.options.tokenised(work.vocabulary).prefix)

    def run_step(number: int, words: np.ndarray, state: Arrays, banned: np.ndarray) -> Shortlist:
        gains, shortlist, *state = step([words, *state, *memory])
        is_out = np.take_along_axis(banned, shortlist, axis=2)
        if forced:  # a word of the prefix has a column of its own, and may be among the best too
            column = np.arange(-shortlist.shape[2], 0) + forced
            is_out |= column != number if number < forced else column >= 0
        return Shortlist(np.where(is_out, -np.inf, gains), shortlist, state)

    return numpy_search(run_step, batch, work.shape, work.vocabulary, work.options)
