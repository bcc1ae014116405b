"""Running the encoder's engine on the decoder's stream. Features never leave the device."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gla.bundle.reader import Bundle
from gla.errors import BundleError, GpuMemoryError
from gla.kernels.cuda.gpu import DeviceArray, Gpu, Mirror
from gla.runtime.probing import check_encoder
from gla.runtime.protocols import Encoded
from gla.runtime.tensorrt.builder import Target, cached_engine
from gla.runtime.tensorrt.library import TensorRt, load_tensorrt


class LoadedEngine:
    """TensorRT's objects, which must go in this order and while the CUDA context is current."""

    runtime: Any = None
    engine: Any = None
    context: Any = None

    def load(self, tensorrt: TensorRt, serialised: bytes, batch_size: int) -> None:
        checked = tensorrt.checked
        self.runtime = tensorrt.start(tensorrt.api.Runtime, "runtime")
        self.engine = checked(
            self.runtime.deserialize_cuda_engine(serialised), "load the engine", batch_size
        )
        self.context = checked(self.engine.create_execution_context(), "make a context", batch_size)

    def layout_of(self, tensor: str) -> tuple[tuple[int, ...], np.dtype]:
        """One photo's shape, and the type that the engine really reads or writes."""
        _, *shape = self.engine.get_tensor_shape(tensor)
        kind = self.engine.get_tensor_dtype(tensor).name.lower()
        return tuple(shape), np.dtype("float32" if kind == "float" else kind)

    def release(self) -> None:
        self.context = self.engine = self.runtime = None


class TensorRtEncoder:
    """Safe to share between threads, but features last only until the next `encode`."""

    def __init__(self, bundle: Bundle, gpu: Gpu, batch_size: int, *, in_fp32: bool = False) -> None:
        self._tensorrt = tensorrt = load_tensorrt()
        self.name = tensorrt.version.replace(" ", "-") + "-fp32" * in_fp32
        self._gpu = gpu
        self._uploaded: NDArray[np.uint8] | None = None  # what the first of _inputs holds
        self._inputs: list[Mirror] = []

        def check(new_engine: bytes) -> None:
            self._load(new_engine, bundle, batch_size)
            check_encoder(self, bundle, batch_size)

        with gpu.all_or_nothing():
            target = Target(gpu.name, gpu.architecture)
            serialised = cached_engine(tensorrt, bundle, batch_size, target, check, in_fp32=in_fp32)
            if not self._inputs:
                self._load(serialised, bundle, batch_size)

    def _load(self, serialised: bytes, bundle: Bundle, batch_size: int) -> None:
        tensorrt, gpu, manifest = self._tensorrt, self._gpu, bundle.manifest
        graph = bundle.folder / manifest.gpu_encoder
        pool = gpu.new_pool()
        self._upload_stream = gpu.new_stream()
        self._engine = gpu.own(LoadedEngine())
        self._engine.load(tensorrt, serialised, batch_size)

        self._layouts = {name: self._engine.layout_of(name) for name in manifest.encoder_outputs}
        for name, shape in manifest.output_shapes.items():
            if self._layouts[name] != (shape, np.dtype(np.float32)):
                raise BundleError(f"{graph}: {name} is not the manifest's fp32 {shape}")
        try:
            self._inputs = [pool.mirror(batch_size * manifest.image_size**2 * 3) for _ in range(2)]
            # An encoder with no objects has empty outputs, and each still needs an address.
            self._outputs = {
                name: pool.mirror(batch_size * (math.prod(shape) or 1) * dtype.itemsize)
                for name, (shape, dtype) in self._layouts.items()
            }
        except gpu.driver.MemoryError as error:
            raise GpuMemoryError.at_batch(batch_size, "encoder") from error
        for name, mirror in self._outputs.items():
            tensorrt.checked(
                self._engine.context.set_tensor_address(name, mirror.address), f"bind {name}"
            )
        gpu.stream.wait()  # the buffers are cleared there, but filled on the other stream

    def encode(
        self, pixels: NDArray[np.uint8], upcoming: NDArray[np.uint8] | None = None
    ) -> Encoded:
        checked, stream, count = self._tensorrt.checked, self._gpu.stream, len(pixels)
        with self._gpu.current():
            if pixels is not self._uploaded:
                self._upload(pixels)
            self._upload_stream.wait()
            self._uploaded = None
            source = self._inputs[0]
            self._inputs.reverse()

            loaded = self._engine  # a weak proxy; a traceback must not keep the context alive
            self._tensorrt.forget_log()
            checked(loaded.context.set_input_shape("pixels", pixels.shape), f"take {count} photos")
            checked(loaded.context.set_tensor_address("pixels", source.address), "bind the pixels")
            checked(loaded.context.execute_async_v3(stream.handle), "run the encoder", count)
            small = {
                name: self._outputs[name].view((count, *shape), dtype)
                for name, (shape, dtype) in self._layouts.items()
                if name != "features"
            }
            for name, pinned in small.items():
                if pinned.size:
                    stream.download(pinned, self._outputs[name].address)
            if upcoming is not None:
                self._upload(upcoming)  # while the engine runs
            stream.wait()
            features = DeviceArray(
                self._gpu, self._outputs["features"].address, (count, *self._layouts["features"][0])
            )
            return Encoded(features, **{name: pinned.copy() for name, pinned in small.items()})

    def _upload(self, pixels: NDArray[np.uint8]) -> None:
        self._upload_stream.wait()  # another caller's batch may be on its way from this buffer
        pinned = self._inputs[0].view(pixels.shape, np.uint8)
        pinned[...] = pixels
        self._upload_stream.upload(self._inputs[0].address, pinned)
        self._uploaded = pixels
