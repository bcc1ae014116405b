"""torch.compile's compiler, run ahead of time.

torch.compile itself traces the model again in every process, which for an encoder takes a minute
even with its caches warm. The packaged form is the same Inductor kernels, without that.
"""

import copy
import warnings
from pathlib import Path

import torch._inductor.config
from torch import Tensor, nn

from gla.benchmarks.machine import cpu_fact, versions_of
from gla.benchmarks.speed.engines.graph import Graph, GraphEngine, Run, cached_file
from gla.benchmarks.speed.engines.torch_modules import at_its_fastest, on_arrays

# Or it builds and starts a program for each instruction set that the CPU says it has.
_TRUST_THE_CPU = {"cpp.vec_isa_ok": True}


class PlainOutputs(nn.Module):
    """A compiled package cannot hold a named tuple, or the outputs that an encoder lacks."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(output for output in self.module(*inputs) if output is not None)


class Inductor(GraphEngine):
    def build(self, graph: Graph, batch: int) -> Path:
        """The kernels are made for one batch size, thread count and CPU."""
        threads = self.settings.thread_count
        machine = [cpu_fact("model name"), cpu_fact("flags"), versions_of("torch", "transformers")]
        return cached_file(
            f"{graph.name}-inductor-batch{batch}.pt2",
            [graph.key, threads, *machine],
            lambda path: _compile(graph, path, batch, threads),
        )

    def load(self, graph: str, path: Path, batch: int) -> Run:
        torch.set_num_threads(self.settings.thread_count)
        with torch._inductor.config.patch(_TRUST_THE_CPU):
            return on_arrays(torch._inductor.aoti_load_package(str(path)))  # type: ignore[arg-type]


def _compile(graph: Graph, path: Path, batch: int, threads: int) -> None:
    from torch._inductor.utils import fresh_cache  # private: its loss must cost only this row

    torch.set_num_threads(threads)
    inputs = tuple(map(torch.from_numpy, graph.example(batch)))
    settings = {
        "freezing": True,  # folds batch norms, and packs the weights for oneDNN and MKL
        "cpp.threads": threads,
        # The wrapper only calls the kernels, and optimising it takes minutes.
        "aot_inductor.compile_wrapper_opt_level": "O0",
        **_TRUST_THE_CPU,
    }
    # Its own cache would keep two more copies of the weights in the temporary folder.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), fresh_cache():
        module = PlainOutputs(at_its_fastest(copy.deepcopy(graph.module)))
        traced = torch.export.export(module.eval(), inputs)
        torch._inductor.aoti_compile_and_package(
            traced, package_path=str(path), inductor_configs=settings
        )
