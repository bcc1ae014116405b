"""The back ends that can run a bundle on this machine."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gla.bundle.manifest import GPU_ENCODER
from gla.bundle.reader import Bundle
from gla.errors import BundleError, GlaError
from gla.kernels.cpu.decoder import FusedCpuDecoder, instruction_sets
from gla.kernels.native import NotCompiledError
from gla.parity.libgla import Libgla
from gla.parity.probe import SimulatedGraph
from gla.parity.sample import FEWEST_PHOTOS
from gla.runtime.backends import open_gpu_stages
from gla.runtime.fused_encoder import FusedEncoder
from gla.runtime.onnx_decoder import OnnxDecoder
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.protocols import DecoderBackend, EncoderBackend
from gla.runtime.settings import CPU_BATCH, GPU_BATCH, Settings
from gla.runtime.tensorrt.builder import USES_TF32

BATCH_SIZES = (1, CPU_BATCH, 7)  # none is the size at which graphs are traced


class Backends(NamedTuple):
    encoder: EncoderBackend
    decoder: DecoderBackend
    # What the decoder computes in, and so its limits. Only the CPU kernels have int8.
    decoder_precision: str
    batch_size: int = CPU_BATCH  # the runtime's; 0 for what the runtime never runs
    most_photos: int | None = None
    facts: Mapping[str, Any] = {}  # for the report


Candidate = Backends | Libgla


def open_candidates(
    bundle: Bundle,
    settings: Settings,
    stack: ExitStack,
    libgla: Path | None = None,
    *,
    every_backend: bool = False,
) -> tuple[list[Candidate], list[dict[str, str]]]:
    """Enough to read every file, the CPU's fused kernels first; and why others did not run.

    `every_backend` adds those that only run the same files in another way.
    """
    manifest, threads, precision = bundle.manifest, settings.thread_count, bundle.manifest.precision
    stored = "fp16" if precision == "int8" else precision
    plain, not_run = OnnxEncoder(bundle, threads), {}
    encoder: EncoderBackend = plain
    on_cpu = []
    try:
        if manifest.is_fused:
            encoder = FusedEncoder(bundle, threads)
        weights, (fastest, *older) = bundle.read_weights(), instruction_sets()
        for instructions in (fastest, *older) if every_backend else (fastest,):
            model = manifest.decoder, weights, precision, bundle.vocabulary
            decoder = FusedCpuDecoder(*model, threads, instructions)
            on_cpu.append(Backends(encoder, decoder, precision))
    except NotCompiledError as error:
        not_run["fused"] = str(error)
    on_cpu.append(Backends(encoder, OnnxDecoder(bundle, threads), stored))
    default = on_cpu[0]
    candidates: list[Candidate] = [*on_cpu]
    if encoder is not plain:
        candidates.append(default._replace(encoder=plain))

    # The caller's batch size, whose engine is then in the cache, unless the check needs more.
    batch = max(settings.batch_size or GPU_BATCH, *BATCH_SIZES)
    fitting = replace(settings, batch_size=batch)
    on_gpu = {"tensorrt": fitting}
    if every_backend and settings.may_use_gpu:
        on_gpu = {name: replace(fitting, encoder=name) for name in ("tensorrt", "onnx-cuda")}
    for name, gpu_settings in on_gpu.items():
        try:
            gpu = open_gpu_stages(bundle, gpu_settings)
        except GlaError as error:
            if isinstance(error, BundleError) or not every_backend:
                raise
            not_run[name] = str(error)
            continue
        if gpu:
            stack.enter_context(closing(gpu))
            facts = {"tf32": USES_TF32}
            candidates.append(Backends(gpu.encoder, gpu.decoder, stored, batch, facts=facts))

    if GPU_ENCODER in manifest.files:
        graph = SimulatedGraph(bundle, threads)
        candidates.append(default._replace(encoder=graph, batch_size=0, most_photos=FEWEST_PHOTOS))
    bundle.wait_until_verified()
    if libgla:
        candidates.append(stack.enter_context(closing(Libgla(libgla, bundle.folder, fitting))))
    else:
        not_run["libgla"] = "name it with --libgla FILE"
    return candidates, [{"backend": name, "reason": reason} for name, reason in not_run.items()]
