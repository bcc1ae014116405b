"""The encoder on ONNX Runtime."""

import numpy as np
from numpy.typing import NDArray

from gla.bundle.manifest import ENCODER
from gla.bundle.reader import Bundle
from gla.runtime.onnx_session import Session
from gla.runtime.protocols import Encoded


class OnnxEncoder:
    def __init__(self, bundle: Bundle, threads: int, gpu_index: int | None = None) -> None:
        self.name = "onnxruntime-cpu" if gpu_index is None else "onnxruntime-cuda"
        size, self._outputs = bundle.manifest.image_size, bundle.manifest.encoder_outputs
        graph = ENCODER if gpu_index is None else bundle.manifest.gpu_encoder
        self._session = Session(bundle.folder / graph, threads, gpu_index)
        self._session.check_shapes(pixels=(size, size, 3), **bundle.manifest.output_shapes)

    def encode(
        self, pixels: NDArray[np.uint8], upcoming: NDArray[np.uint8] | None = None
    ) -> Encoded:
        return Encoded(*self._session.run(self._outputs, pixels=pixels))
