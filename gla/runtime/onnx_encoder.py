"""The encoder on ONNX Runtime."""

import numpy as np

from gla.bundle.manifest import ENCODER
from gla.bundle.reader import Bundle
from gla.runtime.onnx_session import Session
from gla.runtime.protocols import Encoded, Squares


class OnnxEncoder:
    def __init__(
        self, bundle: Bundle, threads: int, gpu_index: int | None = None, *, in_fp32: bool = False
    ) -> None:
        manifest, is_on_cpu = bundle.manifest, gpu_index is None
        self.name = f"onnxruntime-{'cpu' if is_on_cpu else 'cuda'}{'-fp32' * in_fp32}"
        name, contents = ENCODER if is_on_cpu else manifest.gpu_encoder, None
        if in_fp32:
            from gla.runtime import half  # it imports onnx, which other bundles can do without

            contents = half.widened(bundle.read(name))
        self._session = Session(bundle.folder / name, threads, gpu_index, contents)
        size, self._outputs = manifest.image_size, manifest.encoder_outputs
        self._session.check_shapes(pixels=(size, size, 3), **manifest.output_shapes)

    def encode(self, pixels: Squares, upcoming: Squares | None = None) -> Encoded:
        return Encoded(*self._session.run(self._outputs, pixels=np.asarray(pixels)))
