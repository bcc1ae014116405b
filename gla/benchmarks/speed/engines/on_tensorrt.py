"""A TensorRT engine for each graph of the plain export, called from the Python search loop."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gla.benchmarks.speed.engines.base import GraphEngine
from gla.benchmarks.speed.engines.graph import Graph, Run, cached_file
from gla.benchmarks.speed.engines.plain_export import export_facts, plain_onnx
from gla.core.artifacts import Artifact
from gla.core.files import read_json, write_json
from gla.errors import GlaError
from gla.kernels.cuda.gpu import Gpu
from gla.runtime.tensorrt.builder import build_engine
from gla.runtime.tensorrt.encoder import LoadedEngine
from gla.runtime.tensorrt.library import load_tensorrt


class PlainTensorRt(GraphEngine):
    runtime = "tensorrt"

    def build(self, graph: Graph, batch: int) -> Path:
        import onnx

        def write(path: Path) -> None:
            ports = onnx.load(source := plain_onnx(graph, self.precision)).graph
            names = [[port.name for port in side] for side in (ports.input, ports.output)]
            write_json(path.with_suffix(".json"), names)
            timings = Artifact("TensorRT timing cache", "baselines", machine)
            with gpu.current():
                path.write_bytes(build_engine(load_tensorrt(), source, batch, timings))

        with contextlib.closing(Gpu(self.settings.gpu_index)) as gpu:
            machine = {"TensorRT": load_tensorrt().version, "GPU": gpu.name}
            name = f"{graph.name}-tensorrt-{self.precision}-batch{batch}.engine"
            return cached_file(name, [*export_facts(graph), machine], write)

    def load(self, graph: str, path: Path, batch: int) -> Run:
        """Features and attention keys stay on the device, and are passed on as addresses."""
        tensorrt, gpu = load_tensorrt(), Gpu(self.settings.gpu_index)
        inputs, outputs = read_json(path.with_suffix(".json"), GlaError)
        checked, pinned, addresses = tensorrt.checked, {}, {}
        with gpu.current():
            loaded, pool = gpu.own(LoadedEngine()), gpu.new_pool()
            loaded.load(tensorrt, path.read_bytes(), batch)
            for name in inputs + outputs:
                axes, dtype = loaded.layout_of(name)
                shape = (batch, *axes)
                mirror = pool.mirror((math.prod(shape) or 1) * dtype.itemsize)
                pinned[name], addresses[name] = mirror.view(shape, dtype), mirror.address
                if name in inputs:
                    checked(loaded.context.set_input_shape(name, shape), f"shape {name}")
                checked(loaded.context.set_tensor_address(name, mirror.address), f"bind {name}")

        def run(values: Sequence[Any]) -> Sequence[Any]:
            with gpu.current():
                for name, value in zip(inputs, values, strict=True):
                    if isinstance(value, np.ndarray):
                        pinned[name][...] = value
                        gpu.stream.upload(addresses[name], pinned[name])
                    else:
                        checked(loaded.context.set_tensor_address(name, value), f"bind {name}")
                checked(loaded.context.execute_async_v3(gpu.stream.handle), f"run the {graph}")
                if graph == "step":
                    for name in outputs:
                        gpu.stream.download(pinned[name], addresses[name])
                gpu.stream.wait()
            return [(pinned if graph == "step" else addresses)[name] for name in outputs]

        return run
