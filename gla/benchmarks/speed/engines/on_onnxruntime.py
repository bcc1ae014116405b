"""ONNX Runtime on the plain export, and on what its own quantisers make of that."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gla.benchmarks.machine import int8_saturates
from gla.benchmarks.speed.engines.graph import FP32_NODES, Graph, GraphEngine, Run, cached_file
from gla.errors import GpuUnavailableError
from gla.runtime.onnx_session import cuda_provider, import_onnxruntime

_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "MaxPool")


class OnnxRuntime(GraphEngine):
    def build(self, graph: Graph, batch: int) -> Path:
        import_onnxruntime()
        if self.precision != "int8":
            return graph.plain_onnx(self.precision)
        reduce_range = int8_saturates()  # its manual's remedy: 7-bit weights, at equal speed
        return cached_file(
            f"{graph.name}-onnxruntime-int8.onnx",
            [*graph.export_facts(), graph.calibration_key, reduce_range],
            lambda path: _quantise(graph, path, reduce_range),
        )

    def load(self, graph: str, path: Path, batch: int) -> Run:
        session = self._session(path, batch, ["CPUExecutionProvider"])
        names = [port.name for port in session.get_inputs()]
        return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    def _session(self, path: Path, batch: int, providers: list[Any]) -> Any:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.settings.thread_count, 3
        options.add_free_dimension_override_by_name("batch", batch)  # so that shapes fold away
        # Or one session's idle threads spin on the cores that the next one needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(path, options, providers, enable_fallback=0)


class OnnxRuntimeCuda(OnnxRuntime):
    def load(self, graph: str, path: Path, batch: int) -> Run:
        """Features and attention keys stay on the device, by I/O binding."""
        session = self._session(path, batch, cuda_provider(self.settings.gpu_index))
        if "CUDAExecutionProvider" not in session.get_providers():
            raise GpuUnavailableError("ONNX Runtime's CUDA provider did not start")
        names = [port.name for port in session.get_inputs()]
        outputs = [port.name for port in session.get_outputs()]
        place = ("cpu", 0) if graph == "step" else ("cuda", self.settings.gpu_index)

        def run(inputs: Sequence[Any]) -> Any:
            binding = session.io_binding()
            for name, value in zip(names, inputs, strict=True):
                if isinstance(value, np.ndarray):
                    binding.bind_cpu_input(name, value)
                else:
                    binding.bind_ortvalue_input(name, value)
            for name in outputs:
                binding.bind_output(name, *place)
            session.run_with_iobinding(binding)
            return binding.copy_outputs_to_cpu() if graph == "step" else binding.get_outputs()

        return run


def _quantise(graph: Graph, path: Path, reduce_range: bool) -> None:
    """As its manual advises: calibrated for convolutions, dynamic for transformers and LSTMs."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(plain := graph.plain_onnx())
    names, trunk = [port.name for port in model.graph.input], _convolutional_trunk(model)
    kept = [node.name for node in model.graph.node if re.match(FP32_NODES, node.name)]
    kept += [f"{name}_MatMul" for name in kept]  # as it renames a Gemm
    settings = {"per_channel": True, "reduce_range": reduce_range, "nodes_to_exclude": kept}
    # It advises the folding that the export has done, in a way that would set up the root logger.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        if trunk:
            feeds = (dict(zip(names, inputs, strict=True)) for inputs in graph.calibration())
            quantization.quantize_static(
                plain,
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=["Conv", *_BETWEEN_CONVOLUTIONS],
                nodes_to_quantize=trunk,
                activation_type=quantization.QuantType.QUInt8,
                **settings,
            )
        source = path if trunk else plain
        quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"], **settings)
    finally:
        logging.root.removeHandler(silence)


def _convolutional_trunk(model: Any) -> list[str]:
    """The convolutions and the nodes that join them, which must be int8 for the data to stay so."""
    trunk: list[str] = []
    outputs: set[str] = set()
    for node in model.graph.node:
        joins = node.op_type in _BETWEEN_CONVOLUTIONS and outputs.issuperset(node.input)
        if node.op_type == "Conv" or joins:
            trunk.append(node.name)
            outputs.update(node.output)
    return trunk
