"""Getting launch plans from the C++ core, and running them through pycuda."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from gla.errors import GlaError
from gla.kernels import native
from gla.kernels.cuda.gpu import Gpu, Pool, Stream

_ALLOCATE = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_void_p)
_EMIT = ctypes.CFUNCTYPE(None, c_char_p, c_int, c_int, c_int, c_void_p, c_int)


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
    def __init__(self, gpu: Gpu, cubin: bytes) -> None:
        self._stream: Stream = gpu.stream
        self._module = gpu.driver.module_from_buffer(cubin)

    def run(self, plan: list[Launch]) -> None:
        for launch in plan:
            self._stream.launch(self._module.get_function(launch.kernel), *launch[1:])

    def release(self) -> None:
        self._module = None
