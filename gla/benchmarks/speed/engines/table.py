"""The baselines, and which engines a run takes."""

import pkgutil
from collections.abc import Sequence

from gla.benchmarks.speed.engines.base import Engine, Workload
from gla.benchmarks.speed.ratios import EAGER
from gla.errors import OptionError
from gla.runtime.settings import Settings

# The name, the class, the device, the precisions, and the benchmarks that take it.
BASELINES = (
    (EAGER, "on_pytorch:Eager", "cpu", "fp32", "throughput decoder"),
    ("torch-compile", "on_inductor:Inductor", "cpu", "fp32", "throughput decoder"),
    ("onnxruntime", "on_onnxruntime:OnnxRuntime", "cpu", "fp32 int8", "throughput decoder"),
    ("openvino", "on_openvino:OpenVino", "cpu", "fp32 int8", "throughput decoder"),
    ("openvino-streams", "on_openvino:OpenVinoStreams", "cpu", "fp32 int8", "throughput"),
    (EAGER, "on_pytorch:Eager", "cuda", "fp16", "throughput decoder"),
    ("torch-cuda-graph", "on_pytorch:CudaGraph", "cuda", "fp16", "decoder"),
    ("onnxruntime", "on_onnxruntime:OnnxRuntimeCuda", "cuda", "fp32 fp16", "throughput"),
    ("tensorrt", "on_tensorrt:PlainTensorRt", "cuda", "fp32 fp16", "throughput"),
)


def baselines(benchmark: str, work: Workload, settings: Settings) -> list[Engine]:
    return [
        pkgutil.resolve_name(f"{__package__}.{kind}")(name, precision, settings, work)
        for name, kind, device, precisions, benchmarks in BASELINES
        if settings.device.startswith(device) and benchmark in benchmarks.split()
        for precision in precisions.split()
    ]


def select(
    known: Sequence[Engine], names: Sequence[str], precisions: Sequence[str]
) -> list[Engine]:
    """No names, or no precisions, means all. Eager, the yardstick, suits any precision."""
    for wanted in names:
        if not any(_is_named(engine, wanted) for engine in known):
            listed = ", ".join(f"{engine.name}:{engine.precision}" for engine in known)
            raise OptionError(f"this run has no engine {wanted!r}; it has {listed}")
    chosen = [
        engine
        for engine in known
        if not names or any(_is_named(engine, wanted) for wanted in names)
        if not precisions or engine.precision in precisions or engine.name == EAGER
    ]
    if not chosen:
        raise OptionError("--engine and --precision together leave nothing to run")
    return chosen


def _is_named(engine: Engine, wanted: str) -> bool:
    """`wanted` is NAME or NAME:PRECISION. The name gla also stands for gla-fused."""
    name, _, precision = wanted.partition(":")
    names = engine.name, engine.name.partition("-")[0]
    return name in names and precision in ("", engine.precision)
