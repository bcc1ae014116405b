"""The int8 encoder on the fused CPU kernels. ONNX Runtime runs what comes before and after them."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gla.bundle.manifest import FUSED_AFTER, FUSED_BEFORE, FUSED_LAYERS
from gla.bundle.reader import Bundle
from gla.errors import OptionError
from gla.kernels.cpu import network
from gla.kernels.cpu.decoder import instruction_sets
from gla.kernels.native import NotCompiledError
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.onnx_session import Session
from gla.runtime.protocols import Encoded, EncoderBackend, Squares
from gla.runtime.settings import Settings

log = logging.getLogger("gla")


class FusedParts:
    """The three files of `export.fused`, run one after another."""

    def __init__(
        self, folder: Path, outputs: tuple[str, ...], threads: int, instruction_set: str | None
    ) -> None:
        self._network = network.FusedNetwork(folder / FUSED_LAYERS, instruction_set)
        self.name, self._threads, self._outputs = self._network.name, threads, outputs
        self._before = Session(folder / FUSED_BEFORE, threads)
        self._after = Session(folder / FUSED_AFTER, threads)
        self._inputs = tuple(map(network.input_name, range(len(self._network.input_shapes))))

    def run(
        self, pixels: Squares, seconds: NDArray[np.float64] | None = None
    ) -> list[NDArray[Any]]:
        encoded: list[list[NDArray[Any]]] = []
        # A photo for each thread at a time, so that memory does not grow with the batch.
        for first in range(0, len(pixels), self._threads):
            photos = [photo[None] for photo in pixels[first : first + self._threads]]
            inputs = [self._before.run(self._inputs, pixels=photo) for photo in photos]
            outputs = self._network.run(inputs, self._threads, seconds)
            for photo, matrices in zip(photos, outputs, strict=True):
                named = {network.output_name(n): matrix for n, matrix in enumerate(matrices)}
                encoded.append(self._after.run(self._outputs, pixels=photo, **named))
        return list(map(np.concatenate, zip(*encoded, strict=True)))


class FusedEncoder(FusedParts):
    def __init__(self, bundle: Bundle, threads: int, instruction_set: str | None = None) -> None:
        manifest = bundle.manifest
        super().__init__(bundle.folder, manifest.encoder_outputs, threads, instruction_set)
        self._before.check_shapes(pixels=(manifest.image_size, manifest.image_size, 3))
        self._after.check_shapes(**manifest.output_shapes)

    def encode(self, pixels: Squares, upcoming: Squares | None = None) -> Encoded:
        return Encoded(*self.run(pixels))

    def part_ms(self, pixels: NDArray[np.uint8]) -> dict[str, float]:
        """Where the time of one `encode` goes."""
        seconds, start = np.zeros(len(network.OPERATION_KINDS)), time.perf_counter()
        self.run(pixels, seconds)
        parts = dict(zip(network.OPERATION_KINDS, seconds.tolist(), strict=True))
        parts["ONNX Runtime and copies"] = time.perf_counter() - start - sum(parts.values())
        return {part: 1000 * spent for part, spent in parts.items() if spent}


def open_cpu_encoder(bundle: Bundle, settings: Settings) -> EncoderBackend:
    """The one that `settings` name, or else the fused one wherever it suits."""
    threads = settings.thread_count
    if settings.encoder == "fused":
        if not bundle.manifest.is_fused:
            raise OptionError(
                f"{bundle.folder} has no fused encoder; an int8 export makes one if the model's "
                "layers suit it"
            )
        return FusedEncoder(bundle, threads)
    if settings.encoder == "onnx-cpu" or not bundle.manifest.is_fused:
        return OnnxEncoder(bundle, threads)
    try:
        # Where the kernels are plain C++, as on Arm, ONNX Runtime has dot-product instructions.
        is_vectorised = instruction_sets()[0] != "portable"
    except NotCompiledError as error:
        log.warning("encoding on the slower ONNX Runtime, because %s", error)
        is_vectorised = False
    return FusedEncoder(bundle, threads) if is_vectorised else OnnxEncoder(bundle, threads)
