"""The one place that chooses what runs."""

import contextlib
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from gla.bundle.reader import Bundle
from gla.core.results import Backend
from gla.errors import (
    BundleError,
    GlaError,
    GpuUnavailableError,
    NoGpuError,
    OptionError,
    WrongEngineError,
)
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.kernels.cuda.decoder import FusedCudaDecoder
from gla.kernels.cuda.gpu import Gpu
from gla.kernels.native import NotCompiledError
from gla.runtime.fused_encoder import open_cpu_encoder
from gla.runtime.onnx_decoder import OnnxDecoder
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.probing import check_encoder
from gla.runtime.protocols import DecoderBackend, EncoderBackend
from gla.runtime.settings import CPU_BATCH, CPU_ENCODERS, GPU_BATCH, Settings
from gla.runtime.tensorrt.encoder import TensorRtEncoder
from gla.runtime.tensorrt.library import load_tensorrt

log = logging.getLogger("gla")

Errors = tuple[type[GlaError], ...]
_NOT_INSTALLED = (GpuUnavailableError, NotCompiledError)
_BAD_INPUT = (BundleError, OptionError)  # no other route would mend these


@dataclass(frozen=True)
class Stages:
    encoder: EncoderBackend
    decoder: DecoderBackend
    backend: Backend
    batch_size: int
    # Held from encoding a batch until its features have been used.
    turn: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
    close: Callable[[], None] = lambda: None


def open_stages(bundle: Bundle, settings: Settings) -> Stages:
    try:
        return open_gpu_stages(bundle, settings, (GlaError,)) or _open_on_cpu(bundle, settings)
    finally:
        bundle.wait_until_verified()  # damage explains any other error, so it takes its place


def open_gpu_stages(
    bundle: Bundle, settings: Settings, passed_over: Errors = _NOT_INSTALLED
) -> Stages | None:
    """Only "auto" ever settles for less, and it says so if there is a GPU that it cannot use.

    By default it does so only for a missing part, so that a check never skips a route that fails.
    """
    try:
        return _open_on_gpu(bundle, settings, passed_over) if settings.may_use_gpu else None
    except passed_over as error:
        if settings.needs_gpu or isinstance(error, _BAD_INPUT):
            raise
        if not isinstance(error, NoGpuError):
            log.warning("using the CPU although there is a GPU, because %s", error)
        return None


def check_gpu_is_there(settings: Settings) -> None:
    """Fail now, and not after minutes of work, if what `settings` insist on is missing."""
    if settings.needs_gpu:
        Gpu(settings.gpu_index).close()
        if settings.encoder in ("auto", "tensorrt"):
            load_tensorrt()


def _open_on_cpu(bundle: Bundle, settings: Settings) -> Stages:
    encoder, decoder = open_cpu_encoder(bundle, settings), _open_cpu_decoder(bundle, settings)
    backend = Backend(encoder.name, decoder.name, "cpu", bundle.manifest.precision)
    return Stages(encoder, decoder, backend, int(settings.batch_size or CPU_BATCH))


def _open_cpu_decoder(bundle: Bundle, settings: Settings) -> DecoderBackend:
    manifest, threads = bundle.manifest, settings.thread_count
    if settings.decoder != "onnx":
        try:
            weights = bundle.read_weights()
            return FusedCpuDecoder(
                manifest.decoder, weights, manifest.precision, bundle.vocabulary, threads
            )
        except NotCompiledError as error:
            if settings.decoder == "fused":
                raise
            log.warning("using the slower ONNX decoder, because %s", error)
    return OnnxDecoder(bundle, threads)


def _open_on_gpu(bundle: Bundle, settings: Settings, passed_over: Errors) -> Stages:
    manifest, gpu = bundle.manifest, Gpu(settings.gpu_index)
    batch_size = int(settings.batch_size or GPU_BATCH)
    try:
        if manifest.is_cpu_only and settings.encoder not in CPU_ENCODERS:
            raise GpuUnavailableError(
                f"{bundle.folder} is an int8 bundle for CPUs only; make one for a GPU with "
                "'gla-fetch --device cuda', or with gla-export and no --cpu-only"
            )
        bundle.wait_until_verified()  # an engine is cached under its graph's checksum
        weights = bundle.read_weights()
        decoder = FusedCudaDecoder(
            manifest.decoder, weights, manifest.precision, bundle.vocabulary, gpu
        )
        encoder = _open_gpu_encoder(bundle, settings, gpu, batch_size, passed_over)
    except BaseException:
        gpu.close()
        raise
    backend = Backend(encoder.name, decoder.name, f"cuda:{gpu.index}", manifest.precision)
    return Stages(encoder, decoder, backend, batch_size, gpu.current, gpu.close)


def _open_gpu_encoder(
    bundle: Bundle, settings: Settings, gpu: Gpu, batch_size: int, passed_over: Errors
) -> EncoderBackend:
    def on_tensorrt(in_fp32: bool) -> EncoderBackend:
        return TensorRtEncoder(bundle, gpu, batch_size, in_fp32=in_fp32)

    def on_onnxruntime(in_fp32: bool) -> EncoderBackend:
        encoder = OnnxEncoder(bundle, settings.thread_count, gpu.index, in_fp32=in_fp32)
        check_encoder(encoder, bundle, batch_size)
        return encoder

    if settings.encoder in CPU_ENCODERS:
        return open_cpu_encoder(bundle, settings)
    if settings.encoder == "onnx-cuda":
        return _or_in_fp32(on_onnxruntime, bundle)
    try:
        return _or_in_fp32(on_tensorrt, bundle)
    except passed_over as error:
        if settings.needs_gpu or isinstance(error, _BAD_INPUT):
            raise
        try:
            encoder = _or_in_fp32(on_onnxruntime, bundle)
        except GpuUnavailableError:
            raise error from None
        log.warning("encoding on ONNX Runtime's CUDA provider, because %s", error)
        return encoder


def _or_in_fp32(open_encoder: Callable[[bool], EncoderBackend], bundle: Bundle) -> EncoderBackend:
    try:
        return open_encoder(False)
    except WrongEngineError as error:
        if bundle.manifest.precision == "fp32":
            raise
        log.warning("encoding in fp32 in place of fp16, because %s", error)
    return open_encoder(True)
