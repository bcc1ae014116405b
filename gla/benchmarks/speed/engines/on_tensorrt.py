"""A TensorRT engine for each graph of the plain export, called from the Python search loop."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gla.benchmarks.speed.engines.graph import Graph, GraphEngine, Run, cached_file
from gla.core.artifacts import Artifact
from gla.core.files import read_json, write_json
from gla.errors import GlaError
from gla.kernels.cuda.gpu import Gpu
from gla.runtime.tensorrt.builder import build_engine
from gla.runtime.tensorrt.encoder import LoadedEngine
from gla.runtime.tensorrt.library import load_tensorrt


class PlainTensorRt(GraphEngine):
    def build(self, graph: Graph, batch: int) -> Path:
        import onnx

        def write(path: Path) -> None:
            ports = onnx.load(source := graph.plain_onnx(self.precision)).graph
            names = [[port.name for port in side] for side in (ports.input, ports.output)]
            write_json(path.with_suffix(".json"), names)
            timings = Artifact("TensorRT timing cache", "baselines", machine)
            with gpu.current():
                path.write_bytes(build_engine(load_tensorrt(), source, batch, timings))

        with contextlib.closing(Gpu(self.settings.gpu_index)) as gpu:
            machine = {"TensorRT": load_tensorrt().version, "GPU": gpu.name}
            name = f"{graph.name}-tensorrt-{self.precision}-batch{batch}.engine"
            return cached_file(name, [*graph.export_facts(), machine], write)

    def load(self, graph: str, path: Path, batch: int) -> Run:
        """Features and attention keys stay on the device, and are passed on as addresses."""
        tensorrt, gpu = load_tensorrt(), Gpu(self.settings.gpu_index)
        inputs, outputs = read_json(path.with_suffix(".json"), GlaError)
        checked = tensorrt.checked
        with gpu.current():
            loaded, pool = gpu.own(LoadedEngine()), gpu.new_pool()
            loaded.load(tensorrt, path.read_bytes(), batch)
            sources = {name: loaded.bind(name, batch, pool) for name in inputs}
            results = [loaded.bind(name, batch, pool) for name in outputs]
            for name, source in sources.items():
                checked(loaded.context.set_input_shape(name, source.host.shape), f"shape {name}")

        def run(values: Sequence[Any]) -> Sequence[Any]:
            with gpu.current():
                for (name, source), value in zip(sources.items(), values, strict=True):
                    if isinstance(value, np.ndarray):
                        source.host[...] = value
                        gpu.stream.upload(source.address, source.host)
                    else:
                        checked(loaded.context.set_tensor_address(name, value), f"bind {name}")
                checked(loaded.context.execute_async_v3(gpu.stream.handle), f"run the {graph}")
                for result in results if graph == "step" else ():
                    gpu.stream.download(result.host, result.address)
                gpu.stream.wait()
            return [result.host if graph == "step" else result.address for result in results]

        return run
