"""One GPU: its primary context, one stream, and the things that live in that context."""

import contextlib
import ctypes
import functools
import math
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gla.errors import GlaError, GpuMemoryError, GpuUnavailableError, NoGpuError, one_line

_NON_BLOCKING = 1  # the stream never waits for the default one, which torch uses
_CAPTURE_MODE_RELAXED = 2
_CUDA_VERSION = 13000
INSTALL_REMEDY = "run 'make gpu' in gla's source folder"
Owned = TypeVar("Owned")


@functools.cache
def _driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _started_driver() -> tuple[Any, int]:
    """pycuda's driver module, and the process that started it."""
    # Asked directly first: with no driver, pycuda's own errors do not say so.
    try:
        library = _driver_library()
    except OSError as error:
        raise NoGpuError(
            "no NVIDIA driver was found (libcuda.so.1); install one, or start the container "
            "with --gpus all"
        ) from error
    if status := library.cuInit(0):
        raise NoGpuError(
            f"the NVIDIA driver finds no usable GPU (CUDA error {status}); check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES"
        )
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    if version.value < _CUDA_VERSION:
        raise GpuUnavailableError(
            f"the NVIDIA driver has CUDA {version.value // 1000}, and gla needs 13; install "
            "driver 580 or later"
        )
    try:
        import cuda.bindings.driver  # noqa: F401
        from pycuda import driver
    except ImportError as error:
        raise GpuUnavailableError(
            f"{error.name or 'pycuda'} cannot be imported ({error}); {INSTALL_REMEDY}"
        ) from error
    with _translating_errors(driver):
        driver.init()
    return driver, os.getpid()


@functools.cache
def _primary_context(index: int) -> Any:
    """Shared with torch and TensorRT, and like theirs kept until the process ends."""
    driver = _started_driver()[0]
    try:
        context = driver.Device(index).retain_primary_context()
    except driver.Error as error:
        raise GlaError(
            f"cuda:{index} cannot be started ({one_line(error)}); check its free memory and its "
            "compute mode with nvidia-smi"
        ) from error
    # pycuda's destructor would detach it as if it were a private context.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
    return context


class Gpu:
    """pycuda frees an object properly only in a thread where its context is current.

    So this owns every such object, lends out only weak proxies, and drops them all on close.
    """

    def __init__(self, index: int) -> None:
        self.driver, process = _started_driver()
        if process != os.getpid():
            raise GpuUnavailableError(
                "CUDA was started before fork and cannot be used here; start workers with 'spawn'"
            )
        with _translating_errors(self.driver):
            if index >= (count := self.driver.Device.count()):
                raise GpuUnavailableError(f"there is no cuda:{index}; the driver sees {count} GPUs")
            device = self.driver.Device(index)
            self.index, self.name = index, str(device.name())
            self.compute_capability: tuple[int, int] = device.compute_capability()
        self.architecture = "sm_{}{}".format(*self.compute_capability)
        if self.compute_capability < (7, 5):
            raise GpuUnavailableError(
                f"the {self.name} is {self.architecture}; gla needs sm_75 or later"
            )
        self._turn = threading.RLock()
        self._owned: list[Any] = []
        self._context = _primary_context(index)
        self._finalizer = weakref.finalize(
            self, _free, self._context, self._turn, self._owned, process
        )
        with self.current():
            self.stream = self.new_stream()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """This thread's turn on the GPU. Every other method but `close` needs it."""
        with self._turn, _translating_errors(self.driver):
            if not self._finalizer.alive:
                raise GlaError("this Captioner is closed")
            with _pushed(self._context):
                yield

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Like `current`, but an error releases whatever was owned within the block."""
        with self.current():
            held = len(self._owned)
            try:
                yield
            except BaseException:
                _release(self._owned, held)
                raise

    def own(self, resource: Owned) -> Owned:
        self._owned.append(resource)
        return weakref.proxy(resource)  # type: ignore[no-any-return]

    def new_stream(self) -> "Stream":
        return self.own(Stream(self.driver))

    def new_pool(self) -> "Pool":
        return self.own(Pool(self.driver, self.stream))

    def close(self) -> None:
        with self._turn:
            self._finalizer()


class Stream:
    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._stream = driver.Stream(_NON_BLOCKING)
        self.handle = int(self._stream.handle)

    def upload(self, address: int, source: NDArray[Any]) -> None:
        """`source` must stay as it is until `wait`: even pageable memory may be read late."""
        self._driver.memcpy_htod_async(address, source, self._stream)

    def download(self, target: NDArray[Any], address: int) -> None:
        self._driver.memcpy_dtoh_async(target, address, self._stream)

    def clear(self, address: int, size: int) -> None:
        self._driver.memset_d8_async(address, 0, size, self._stream)

    def launch(self, function: Any, grid: tuple[int, int], threads: int, arguments: bytes) -> None:
        function.prepare([np.dtype(f"V{len(arguments)}")])
        function.prepared_async_call(grid, (threads, 1, 1), self._stream, arguments)

    def wait(self) -> None:
        self._stream.synchronize()

    def release(self) -> None:
        self._stream = None


@dataclass(frozen=True)
class Mirror:
    """Device memory and a pinned twin, for copies that do not hold up the host."""

    address: int
    host: NDArray[Any]

    def view(self, shape: tuple[int, ...], dtype: Any, offset: int = 0) -> NDArray[Any]:
        return np.ndarray(shape, dtype, self.host, offset)


class Pool:
    """Memory that is freed together. Buffers are separate, so that memcheck sees overruns."""

    def __init__(self, driver: Any, stream: Stream) -> None:
        self._driver, self._stream = driver, stream
        self._allocations: list[Any] = []

    def allocate(self, size: int, initial: NDArray[Any] | None = None) -> int:
        """Filled with `initial`, which may then be freed, or in stream order with zeros."""
        self._allocations.append(allocation := self._driver.mem_alloc(size))
        if initial is None:
            self._stream.clear(int(allocation), size)
        else:
            self._stream.upload(int(allocation), initial)
            self._stream.wait()
        return int(allocation)

    def mirror(self, size: int) -> Mirror:
        pinned = self._driver.pagelocked_empty(int(size), np.uint8)
        self._allocations.append(pinned.base)
        return Mirror(self.allocate(int(size)), pinned)

    def release(self) -> None:
        self._stream.wait()
        while self._allocations:
            self._allocations.pop().free()


@contextlib.contextmanager
def _pushed(context: Any) -> Iterator[None]:
    context.push()
    # In the default mode, an allocation or a wait here would break another thread's graph capture.
    mode = ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED))
    _driver_library().cuThreadExchangeStreamCaptureMode(mode)
    try:
        yield
    finally:
        _driver_library().cuThreadExchangeStreamCaptureMode(mode)
        context.pop()


@contextlib.contextmanager
def _translating_errors(driver: Any) -> Iterator[None]:
    try:
        yield
    except driver.MemoryError as error:
        raise GpuMemoryError("the GPU is out of memory") from error
    except driver.Error as error:
        raise GlaError(f"CUDA failed: {one_line(error)}") from error


def _free(context: Any, turn: threading.RLock, owned: list[Any], process: int) -> None:
    if os.getpid() != process:  # a forked child must leave the parent's GPU alone
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owned))
        return
    with turn, _pushed(context):
        _release(owned, 0)


def _release(owned: list[Any], kept: int) -> None:
    # After a fault the driver fails every call. That was reported where it happened.
    ignoring_faults = contextlib.suppress(_started_driver()[0].Error)
    # A wait for the whole context would break any graph that another library is capturing.
    for stream in [resource for resource in owned if isinstance(resource, Stream)]:
        with ignoring_faults:
            stream.wait()
    while len(owned) > kept:
        with ignoring_faults:
            owned.pop().release()


@dataclass(frozen=True)
class DeviceArray:
    """fp32 features on the device, until the encoder's next batch. `np.asarray` fetches them."""

    gpu: Gpu
    address: int
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int) -> "DeviceArray":
        return DeviceArray(
            self.gpu, self.address + 4 * index * math.prod(self.shape[1:]), self.shape[1:]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float32]:
        host = np.empty(self.shape, np.float32)
        with self.gpu.current():
            self.gpu.stream.download(host, self.address)
            self.gpu.stream.wait()
        return host
