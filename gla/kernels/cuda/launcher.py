"""Running the C++ core's launch plans through pycuda, directly or as replayed CUDA graphs."""

import ctypes
from collections import OrderedDict
from collections.abc import Callable, Hashable
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from gla.errors import GlaError, GpuMemoryError
from gla.kernels import native
from gla.kernels.cuda.compiler import cached_cubin
from gla.kernels.cuda.gpu import Gpu, Pool, Stream

_ALLOCATE = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_void_p)
_EMIT = ctypes.CFUNCTYPE(None, c_char_p, c_int, c_int, c_int, c_void_p, c_int)
MOST_GRAPHS = 64


class Launch(NamedTuple):
    kernel: str
    grid: tuple[int, int]
    threads: int
    arguments: bytes


def call_planner(name: str, *arguments: Any) -> list[Launch]:
    """Call a function of cuda/abi.cpp. A `Pool` becomes its allocator, and `Launch` its `Emit`."""
    plan: list[Launch] = []
    failures: list[BaseException] = []

    def emit(kernel: bytes, x: int, y: int, threads: int, data: int, size: int) -> None:
        plan.append(Launch(kernel.decode(), (x, y), threads, ctypes.string_at(data, size)))

    def allocator(pool: Pool) -> Any:
        def allocate(_: int | None, size: int, initial: int | None) -> int | None:
            try:
                if not initial:
                    return pool.allocate(size)
                return pool.allocate(
                    size, np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(initial))
                )
            except BaseException as error:  # it cannot pass through C++, so it is raised below
                failures.append(error)
                return None

        return _ALLOCATE(allocate)

    try:
        native.call(
            name,
            *(
                _EMIT(emit) if a is Launch else allocator(a) if isinstance(a, Pool) else a
                for a in arguments
            ),
        )
    except GlaError:
        if failures:
            raise failures.pop() from None
        raise
    return plan


class Launcher:
    def __init__(self, gpu: Gpu) -> None:
        from cuda.bindings import driver as bindings

        self._bindings = bindings
        self._stream: Stream = gpu.stream
        self._module = gpu.driver.module_from_buffer(cached_cubin(gpu.architecture))
        self._functions: dict[str, Any] = {}
        self._graphs: OrderedDict[Hashable, Any] = OrderedDict()

    def run(self, plan: list[Launch]) -> None:
        for launch in plan:
            self._stream.launch(self._function(launch.kernel), *launch[1:])

    def replay(self, key: Hashable, make_plan: Callable[[], list[Launch]]) -> None:
        """Launch the graph of `key`, which is captured from its plan the first time."""
        if key not in self._graphs:
            if len(self._graphs) == MOST_GRAPHS:
                self._bindings.cuGraphExecDestroy(self._graphs.popitem(last=False)[1])
            self._graphs[key] = self._capture(make_plan())
        self._graphs.move_to_end(key)
        _checked(self._bindings.cuGraphLaunch(self._graphs[key], self._stream.handle))

    def forget_graphs(self) -> None:
        while self._graphs:
            self._bindings.cuGraphExecDestroy(self._graphs.popitem()[1])

    def release(self) -> None:
        self.forget_graphs()
        self._functions.clear()
        self._module = None

    def _function(self, kernel: str) -> Any:
        if kernel not in self._functions:
            self._functions[kernel] = self._module.get_function(kernel)
        return self._functions[kernel]

    def _capture(self, plan: list[Launch]) -> Any:
        """pycuda has no graphs, so its stream is captured through NVIDIA's bindings."""
        bindings, stream = self._bindings, self._stream.handle
        for launch in plan:
            self._function(launch.kernel)  # the driver loads kernels lazily; not while capturing
        # Relaxed, so that neither other threads nor the garbage collector can break the capture.
        _checked(
            bindings.cuStreamBeginCapture(
                stream, bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            )
        )
        try:
            self.run(plan)
        finally:
            ended = bindings.cuStreamEndCapture(stream)
        graph = _checked(ended)
        try:
            return _checked(bindings.cuGraphInstantiate(graph, 0))
        finally:
            bindings.cuGraphDestroy(graph)


def _checked(result: tuple[Any, ...]) -> Any:
    status = result[0]
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise GpuMemoryError("the GPU is out of memory")
    if status.value:
        raise GlaError(f"a CUDA graph failed: {status.name}")
    return result[-1]
