"""The back ends that can run a bundle on this machine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from gla.bundle.manifest import GPU_ENCODER
from gla.bundle.reader import Bundle
from gla.errors import BundleError, GlaError, one_line
from gla.kernels.cpu.decoder import FusedCpuDecoder, instruction_sets
from gla.kernels.native import NotCompiledError
from gla.parity.layers.evaluation import FloatRun, NodeRunner
from gla.parity.probe import load_graph
from gla.parity.tally import Report
from gla.runtime.backends import open_gpu_stages
from gla.runtime.fused_encoder import FusedEncoder
from gla.runtime.onnx_decoder import OnnxDecoder
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.protocols import DecoderBackend, Encoded, EncoderBackend
from gla.runtime.settings import CPU_BATCH, Settings

Encode = Callable[[NDArray[np.uint8]], Encoded]


class Route(NamedTuple):
    """An encoder, and the decoders that are run on its features."""

    name: str
    encode: Encode
    decoders: Sequence[DecoderBackend]
    batch_size: int | None = None  # the runtime's; None for what the runtime never runs


def open_routes(
    bundle: Bundle, settings: Settings, every_backend: bool, stack: ExitStack, report: Report
) -> Iterator[Route]:
    """Enough to read every file, with the CPU's default first. The report says what cannot run.

    `every_backend` adds those that only run the same files in another way.
    """
    manifest, threads = bundle.manifest, settings.thread_count
    encoders: list[EncoderBackend] = [OnnxEncoder(bundle, threads)]
    decoders: list[DecoderBackend] = []
    try:
        if manifest.is_fused:
            encoders.insert(0, FusedEncoder(bundle, threads))
        model = manifest.decoder, bundle.read_weights(), manifest.precision, bundle.vocabulary
        chosen = instruction_sets() if every_backend else instruction_sets()[:1]
        decoders += [FusedCpuDecoder(*model, threads, instructions) for instructions in chosen]
    except NotCompiledError as error:
        report.not_run.append({"backend": "fused", "reason": str(error)})
    decoders.append(OnnxDecoder(bundle, threads))
    for encoder in encoders:
        yield Route(encoder.name, encoder.encode, decoders, CPU_BATCH)
        decoders = decoders[:1]  # the others need only one encoder's features

    tries_both = every_backend and settings.may_use_gpu
    for name in ("tensorrt", "onnx-cuda") if tries_both else (settings.encoder,):
        try:
            if gpu := open_gpu_stages(bundle, replace(settings, encoder=name)):
                stack.enter_context(closing(gpu))
                yield Route(gpu.encoder.name, gpu.encoder.encode, [gpu.decoder], gpu.batch_size)
        except GlaError as error:
            if isinstance(error, BundleError) or not every_backend:
                raise
            report.not_run.append({"backend": name, "reason": str(error)})
    if GPU_ENCODER in manifest.files:
        yield Route(f"{GPU_ENCODER} simulated", _simulation(bundle, threads), decoders)
    bundle.wait_until_verified()


def _simulation(bundle: Bundle, threads: int) -> Encode:
    """TensorRT's int8 graph, whose Q/DQ pairs round values as a GPU would.

    It runs node by node, since one session would widen all its weights to fp32 at once.
    """
    try:
        onnx.checker.check_model(bundle.folder / GPU_ENCODER, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise BundleError(f"{GPU_ENCODER} is not a valid graph: {one_line(error)}") from error
    model, outputs = load_graph(bundle, GPU_ENCODER), bundle.manifest.encoder_outputs
    runner = NodeRunner(model, threads)

    def encode(pixels: NDArray[np.uint8]) -> Encoded:
        run = FloatRun(model.graph, runner, {"pixels": pixels}, outputs)
        return Encoded(*map(run.take, outputs))

    return encode
