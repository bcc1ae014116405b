"""The baselines that are built from graphs: built once, then loaded in any process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from gla.benchmarks.speed.baselines import on_inductor, on_onnxruntime, on_openvino
from gla.benchmarks.speed.baselines.beam_loop import BeamLoop
from gla.benchmarks.speed.baselines.graph import Arrays, Graph, Run
from gla.core.vocabulary import Vocabulary
from gla.errors import GlaError, one_line

if TYPE_CHECKING:
    from gla.model.decoder import AttentionDecoder

RUNTIMES: dict[str, ModuleType] = {
    "torch-compile": on_inductor,
    "onnxruntime": on_onnxruntime,
    "openvino": on_openvino,
}
BUILT_BASELINES = (
    ("torch-compile", "fp32"),
    ("onnxruntime", "fp32"),
    ("onnxruntime", "int8"),
    ("openvino", "fp32"),
    ("openvino", "int8"),
)


@dataclass(frozen=True)
class Built:
    engine: str
    batch: int
    threads: int
    files: dict[str, Path]  # by the graph's name

    @classmethod
    def of(
        cls, graphs: list[Graph], engine: str, precision: str, batch: int, threads: int
    ) -> "Built":
        build = RUNTIMES[engine].build
        files = {graph.name: build(graph, precision, batch, threads) for graph in graphs}
        return cls(engine, batch, threads, files)

    def load(self, graph: str) -> Run:
        path = self.files[graph]
        try:
            run: Run = RUNTIMES[self.engine].load(path, self.batch, self.threads)
        except Exception as error:  # the runtimes' exceptions share no other base
            raise GlaError(
                f"cannot load {path}; deleting its folder builds it again: {one_line(error)}"
            ) from error
        return run

    def decoder(self, vocabulary: Vocabulary, hidden_width: int) -> BeamLoop:
        return BeamLoop(self.load("prepare"), self.load("step"), vocabulary, hidden_width)


def decoder_graphs(
    decoder: Callable[[], "AttentionDecoder"],
    vocabulary: Vocabulary,
    rows: int,
    key: str,
    encoded: Callable[[], list[Arrays]],
    calibration_key: str,
) -> list[Graph]:
    """`encoded` gives a few photos' features and masks, for calibration."""

    def modules() -> ModuleType:
        from gla.benchmarks.speed.baselines import torch_modules

        return torch_modules

    return [
        Graph(
            "prepare",
            key,
            lambda: modules().Prepare(decoder()),
            lambda batch: modules().prepare_example(decoder(), rows, batch),
            encoded,
            calibration_key,
        ),
        Graph(
            "step",
            key,
            lambda: modules().Step(decoder(), vocabulary),
            lambda batch: modules().step_example(decoder(), rows, batch),
            lambda: modules().step_inputs(decoder(), vocabulary, encoded()),
            calibration_key,
        ),
    ]
