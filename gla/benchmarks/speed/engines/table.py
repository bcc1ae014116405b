"""Every engine, and which of them a run takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine, ModelEngine
from gla.benchmarks.speed.engines.models import Model
from gla.benchmarks.speed.engines.on_gla import BundleEngine, FusedDecoder
from gla.benchmarks.speed.engines.on_inductor import Inductor
from gla.benchmarks.speed.engines.on_onnxruntime import OnnxRuntime, OnnxRuntimeCuda
from gla.benchmarks.speed.engines.on_openvino import OpenVino, OpenVinoStreams
from gla.benchmarks.speed.engines.on_pytorch import CudaGraph, Eager
from gla.benchmarks.speed.engines.on_tensorrt import PlainTensorRt
from gla.bundle.reader import Bundle
from gla.errors import OptionError
from gla.runtime.settings import Settings

EAGER = "torch-eager"
# The name, the class, the device, the precisions, and the benchmarks that take it.
MODEL_ENGINES: Sequence[tuple[str, type[ModelEngine], str, str, str]] = (
    (EAGER, Eager, "cpu", "fp32", "throughput decoder"),
    ("torch-compile", Inductor, "cpu", "fp32", "throughput decoder"),
    ("onnxruntime", OnnxRuntime, "cpu", "fp32 int8", "throughput decoder"),
    ("openvino", OpenVino, "cpu", "fp32 int8", "throughput decoder"),
    ("openvino-streams", OpenVinoStreams, "cpu", "fp32 int8", "throughput"),
    ("gla-fused", FusedDecoder, "cpu", "fp32 fp16 int8", "decoder"),
    (EAGER, Eager, "cuda", "fp16", "throughput decoder"),
    ("torch-cuda-graph", CudaGraph, "cuda", "fp16", "decoder"),
    ("onnxruntime", OnnxRuntimeCuda, "cuda", "fp32 fp16", "throughput"),
    ("tensorrt", PlainTensorRt, "cuda", "fp32 fp16", "throughput"),
    ("gla-fused", FusedDecoder, "cuda", "fp32 fp16", "decoder"),  # int8 runs as fp16 there
)
# The name, the encoder back end, the device, and the precisions of the bundles that it takes.
BUNDLE_ENGINES = (
    ("gla", "auto", "cpu", "fp32 fp16 int8"),
    ("gla-onnx-cpu", "onnx-cpu", "cpu", "int8"),  # the others have no fused encoder to go without
    ("gla-tensorrt", "tensorrt", "cuda", "fp32 fp16 int8"),
    ("gla-onnx-cuda", "onnx-cuda", "cuda", "fp32 fp16 int8"),
)


def model_engines(benchmark: str, model: Model, settings: Settings) -> list[Engine]:
    return [
        kind(name, precision, settings, model)
        for name, kind, device, precisions, benchmarks in MODEL_ENGINES
        if settings.device.startswith(device) and benchmark in benchmarks.split()
        for precision in precisions.split()
    ]


def bundle_engines(bundle: Bundle, libgla: Path | None, settings: Settings) -> Iterator[Engine]:
    precision = bundle.manifest.precision
    for name, encoder, device, precisions in BUNDLE_ENGINES:
        if settings.device.startswith(device) and precision in precisions.split():
            yield BundleEngine(name, precision, replace(settings, encoder=encoder), bundle.folder)
    if libgla:
        yield BundleEngine("libgla", precision, settings, bundle.folder, libgla)


def is_ours(row: Row) -> bool:
    return bool(row["engine"].startswith(("gla", "libgla")))


def select(
    known: Sequence[Engine], names: Sequence[str], precisions: Sequence[str]
) -> list[Engine]:
    """No names, or no precisions, means all. Eager, the yardstick, suits any precision."""
    for wanted in names:
        if not any(_is_named(engine, wanted) for engine in known):
            listed = ", ".join(dict.fromkeys(f"{e.name}:{e.precision}" for e in known))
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
