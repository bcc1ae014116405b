"""Launch plans as replayed CUDA graphs, through NVIDIA's bindings, since pycuda has no graphs."""

import ctypes
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from gla.errors import GlaError, GpuMemoryError, GpuUnavailableError
from gla.kernels.cuda.gpu import Gpu
from gla.kernels.cuda.launcher import Launch

MOST_GRAPHS = 64


def wants_dependent_launch(gpu: Gpu) -> bool:
    """Off unless asked for, because emulation cannot show that it is free of races."""
    is_wanted = os.environ.get("GLA_DEPENDENT_LAUNCH") == "1"
    if is_wanted and gpu.compute_capability < (9, 0):
        raise GpuUnavailableError(
            f"GLA_DEPENDENT_LAUNCH needs sm_90 or later, and the {gpu.name} is "
            f"{gpu.architecture}; unset it"
        )
    return is_wanted


class Graphs:
    """Each is built from nodes. A capture would break if any thread waited for the whole GPU."""

    def __init__(self, gpu: Gpu, cubin: bytes, dependent_launch: bool) -> None:
        from cuda.bindings import driver

        self._driver, self._stream = driver, gpu.stream
        self._edge = driver.CUgraphEdgeData()
        if dependent_launch:
            self._edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            self._edge.type = driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
        self._graphs: OrderedDict[Hashable, Any] = OrderedDict()
        # A second copy, because a node needs a function's handle, which pycuda keeps to itself.
        self._module = _checked(driver.cuModuleLoadData(cubin))

    def replay(self, key: Hashable, make_plan: Callable[[], list[Launch]]) -> None:
        """Launch the graph of `key`, which is built from its plan the first time."""
        if key not in self._graphs:
            if len(self._graphs) == MOST_GRAPHS:
                self._driver.cuGraphExecDestroy(self._graphs.popitem(last=False)[1])
            self._graphs[key] = self._chain(make_plan())
        self._graphs.move_to_end(key)
        _checked(self._driver.cuGraphLaunch(self._graphs[key], self._stream.handle))

    def forget(self) -> None:
        while self._graphs:
            self._driver.cuGraphExecDestroy(self._graphs.popitem()[1])

    def release(self) -> None:
        self.forget()
        self._driver.cuModuleUnload(self._module)

    def _chain(self, plan: list[Launch]) -> Any:
        driver, edges = self._driver, [self._edge] * (len(plan) - 1)
        graph = _checked(driver.cuGraphCreate(0))
        try:
            nodes = [self._add_node(graph, launch) for launch in plan]
            _checked(driver.cuGraphAddDependencies(graph, nodes[:-1], nodes[1:], edges, len(edges)))
            return _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)

    def _add_node(self, graph: Any, launch: Launch) -> Any:
        driver, arguments = self._driver, (ctypes.c_char_p * 1)(launch.arguments)
        node = driver.CUDA_KERNEL_NODE_PARAMS()
        node.func = _checked(driver.cuModuleGetFunction(self._module, launch.kernel.encode()))
        node.gridDimX, node.gridDimY, node.gridDimZ = *launch.grid, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads, 1, 1
        node.kernelParams = ctypes.addressof(arguments)
        return _checked(driver.cuGraphAddKernelNode(graph, None, 0, node))


def _checked(result: tuple[Any, ...]) -> Any:
    status = result[0]
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise GpuMemoryError("the GPU is out of memory")
    if status.value:
        raise GlaError(f"a CUDA graph failed: {status.name}")
    return result[-1]
