"""Running the encoder's engine on the decoder's stream. Features never leave the device."""

import math
from typing import Any

import numpy as np

from gla.bundle.reader import Bundle
from gla.errors import BundleError, GpuMemoryError
from gla.kernels.cuda.gpu import DeviceArray, Gpu, Mirror, Pool
from gla.runtime.probing import check_encoder
from gla.runtime.protocols import Encoded, Squares
from gla.runtime.tensorrt.builder import cached_engine
from gla.runtime.tensorrt.library import TensorRt, load_tensorrt


class LoadedEngine:
    """TensorRT's objects, which must go in this order and while the CUDA context is current."""

    runtime: Any = None
    engine: Any = None
    context: Any = None

    def load(self, tensorrt: TensorRt, serialised: bytes, batch_size: int) -> None:
        self._checked = checked = tensorrt.checked
        self.runtime = tensorrt.start(tensorrt.api.Runtime, "runtime")
        self.engine = checked(
            self.runtime.deserialize_cuda_engine(serialised), "load the engine", batch_size
        )
        self.context = checked(self.engine.create_execution_context(), "make a context", batch_size)

    def bind(self, tensor: str, batch_size: int, pool: Pool) -> Mirror:
        """New memory, whose host side has the shape and the type that the engine really uses."""
        _, *shape = self.engine.get_tensor_shape(tensor)
        kind = self.engine.get_tensor_dtype(tensor).name.lower()
        dtype = np.dtype("float32" if kind == "float" else kind)
        # An encoder with no objects has empty outputs, and each still needs an address.
        mirror = pool.mirror(batch_size * (math.prod(shape) or 1) * dtype.itemsize)
        self._checked(self.context.set_tensor_address(tensor, mirror.address), f"bind {tensor}")
        return Mirror(mirror.address, mirror.view((batch_size, *shape), dtype))

    def release(self) -> None:
        self.context = self.engine = self.runtime = None


class TensorRtEncoder:
    """Safe to share between threads, but features last only until the next `encode`."""

    def __init__(self, bundle: Bundle, gpu: Gpu, batch_size: int, *, in_fp32: bool = False) -> None:
        self._tensorrt = tensorrt = load_tensorrt()
        self.name = tensorrt.version.replace(" ", "-") + "-fp32" * in_fp32
        self._gpu = gpu
        self._uploaded: Squares | None = None  # what the first of _inputs holds
        self._inputs: list[Mirror] = []

        def check(new_engine: bytes) -> None:
            self._load(new_engine, bundle, batch_size)
            check_encoder(self, bundle, batch_size)

        with gpu.all_or_nothing():
            serialised = cached_engine(tensorrt, bundle, batch_size, gpu, check, in_fp32=in_fp32)
            if not self._inputs:
                self._load(serialised, bundle, batch_size)

    def _load(self, serialised: bytes, bundle: Bundle, batch_size: int) -> None:
        gpu, manifest = self._gpu, bundle.manifest
        pool, self._upload_stream = gpu.new_pool(), gpu.new_stream()
        self._engine = loaded = gpu.own(LoadedEngine())
        loaded.load(self._tensorrt, serialised, batch_size)
        try:
            self._inputs = [loaded.bind("pixels", batch_size, pool) for _ in range(2)]
            self._outputs = {n: loaded.bind(n, batch_size, pool) for n in manifest.encoder_outputs}
        except gpu.driver.MemoryError as error:
            raise GpuMemoryError.at_batch(batch_size, "encoder") from error
        graph, size = bundle.folder / manifest.gpu_encoder, manifest.image_size
        for name, shape in manifest.output_shapes.items():
            if (host := self._outputs[name].host).shape[1:] != shape or host.dtype != np.float32:
                raise BundleError(f"{graph}: {name} is not the manifest's fp32 {shape}")
        if self._inputs[0].host.shape[1:] != (size, size, 3):
            raise BundleError(f"{graph}: pixels is not the manifest's {(size, size, 3)}")
        gpu.stream.wait()  # the buffers are cleared there, but filled on the other stream

    def encode(self, pixels: Squares, upcoming: Squares | None = None) -> Encoded:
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
            shape = (count, *source.host.shape[1:])
            checked(loaded.context.set_input_shape("pixels", shape), f"take {count} photos")
            checked(loaded.context.set_tensor_address("pixels", source.address), "bind the pixels")
            checked(loaded.context.execute_async_v3(stream.handle), "run the encoder", count)
            small = {name: mirror.host[:count] for name, mirror in self._outputs.items()}
            features = DeviceArray(
                self._gpu, self._outputs["features"].address, small.pop("features").shape
            )
            for name, pinned in small.items():
                if pinned.size:
                    stream.download(pinned, self._outputs[name].address)
            if upcoming is not None:
                self._upload(upcoming)  # while the engine runs
            stream.wait()
            return Encoded(features, **{name: pinned.copy() for name, pinned in small.items()})

    def _upload(self, pixels: Squares) -> None:
        self._upload_stream.wait()  # another caller's batch may be on its way from this buffer
        pinned = np.stack(list(pixels), out=self._inputs[0].host[: len(pixels)])
        self._upload_stream.upload(self._inputs[0].address, pinned)
        self._uploaded = pixels
