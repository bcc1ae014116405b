"""A strict stand-in for `tensorrt` on the stand-in driver. ONNX Runtime does the arithmetic.

Like the real one it fails by return value (or in a constructor, by TypeError), gives causes only to
the logger, and runs later, in stream order, on whatever its addresses then hold.
"""

import ctypes
import enum
import json
import math
from types import SimpleNamespace

import numpy as np
import onnx

from gla.runtime.onnx_session import import_onnxruntime

__version__ = "11.0.0.emulated"
events = []  # what tests can ask about: ("build" | "deserialize" | "execute", detail)
ACTIVATION_BYTES_A_PHOTO = 1 << 20
has_device = True
refused_timings = None  # a timing cache with these contents is from another device

_cuda = ctypes.CDLL("libcuda.so.1")
_HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 0})
BuilderFlag = enum.Enum("BuilderFlag", ["TF32"])
ProfilingVerbosity = enum.Enum("ProfilingVerbosity", ["DETAILED"])
DataType = enum.Enum(
    "DataType", {"FLOAT": "float32", "BOOL": "bool", "INT64": "int64", "UINT8": "uint8"}
)


class ILogger:
    ERROR, WARNING, INFO = 1, 2, 3

    def __init__(self):
        self.is_initialised = True


def _fail(logger, message, result=None):
    assert logger.is_initialised
    logger.log(ILogger.ERROR, message)
    return result


def _require_context():
    context = ctypes.c_void_p()
    _cuda.cuCtxGetCurrent(ctypes.byref(context))
    assert context.value, "TensorRT was called with no current CUDA context"


def _require_device(logger):
    if not has_device:
        _fail(logger, "CUDA initialization failure with error: 35")
        raise TypeError("pybind11::init(): factory function returned nullptr")


def _describe(tensor):
    kind = tensor.type.tensor_type
    return SimpleNamespace(
        name=tensor.name,
        shape=tuple(a.dim_value if a.HasField("dim_value") else -1 for a in kind.shape.dim),
        dtype=DataType(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name),
    )


class Builder:
    def __init__(self, logger):
        _require_context()
        _require_device(logger)
        self._logger = logger

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig(self._logger)

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        (profile,) = config.profiles
        if profile.shapes.keys() != {tensor.name for tensor in network.inputs}:
            return _fail(self._logger, "a dynamic input has no profile")
        events.append(
            ("build", {"tf32": BuilderFlag.TF32 in config.flags, "timings": config.timings.data})
        )
        config.timings.data += b"timed;"
        return memoryview(
            json.dumps([__version__, profile.shapes]).encode() + b"\n" + network.serialised
        )


class INetworkDefinition:
    @property
    def num_inputs(self):
        return len(self.inputs)

    def get_input(self, index):
        return self.inputs[index]


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, serialised):
        self._network.serialised = serialised
        self._network.inputs = list(map(_describe, onnx.load_from_string(serialised).graph.input))
        return True


class IOptimizationProfile:
    def __init__(self):
        self.shapes = {}

    def set_shape(self, name, least, usual, most):
        assert all(0 < a <= b <= c for a, b, c in zip(least, usual, most, strict=True))
        self.shapes[name] = least, most


class IBuilderConfig:
    __slots__ = ("flags", "logger", "profiles", "profiling_verbosity", "timings")

    def __init__(self, logger):
        self.flags, self.logger, self.profiles = {BuilderFlag.TF32}, logger, []

    def clear_flag(self, flag):
        self.flags.discard(flag)

    def add_optimization_profile(self, profile):
        self.profiles.append(profile)
        return len(self.profiles) - 1

    def create_timing_cache(self, data):
        return ITimingCache(data)

    def set_timing_cache(self, cache, ignore_mismatch):
        assert ignore_mismatch is False
        if cache.data == refused_timings:
            return _fail(self.logger, "Timing cache header mismatch", False)
        self.timings = cache
        return True


class ITimingCache:
    def __init__(self, data):
        self.data = data

    def serialize(self):
        return memoryview(self.data)


class Runtime:
    def __init__(self, logger):
        _require_device(logger)
        self._logger = logger

    def deserialize_cuda_engine(self, serialised):
        _require_context()
        header, _, graph = serialised.partition(b"\n")
        version, profile = json.loads(header)
        events.append(("deserialize", version))
        if version != __version__:
            return _fail(self._logger, "Serialization assertion failed")
        return ICudaEngine(self._logger, graph, profile)


class ICudaEngine:
    def __init__(self, logger, serialised, profile):
        graph = onnx.load_from_string(serialised).graph
        self.logger, self.profile = logger, profile
        self.tensors = {tensor.name: _describe(tensor) for tensor in (*graph.input, *graph.output)}
        self.session = import_onnxruntime().InferenceSession(
            serialised, providers=["CPUExecutionProvider"]
        )

    def get_tensor_shape(self, name):
        return self.tensors[name].shape

    def get_tensor_dtype(self, name):
        return self.tensors[name].dtype

    def create_execution_context(self):
        memory = ctypes.c_void_p()
        (largest,) = {most[0] for _, most in self.profile.values()}
        if _cuda.cuMemAlloc_v2(
            ctypes.byref(memory), ctypes.c_size_t(largest * ACTIVATION_BYTES_A_PHOTO)
        ):
            return _fail(self.logger, "Error Code 2: OutOfMemory (no further information)")
        return IExecutionContext(self, memory)


class IExecutionContext:
    def __init__(self, engine, memory):
        self._engine, self._memory = engine, memory
        self._shapes, self._addresses, self._in_flight = {}, {}, []

    def __del__(self):
        assert not _cuda.cuMemFree_v2(self._memory), "a context was freed outside its CUDA context"

    def set_input_shape(self, name, shape):
        assert not self._in_flight, "the context was changed while it ran"
        least, most = self._engine.profile[name]
        if len(shape) != len(least) or not all(
            a <= b <= c for a, b, c in zip(least, shape, most, strict=True)
        ):
            return _fail(self._engine.logger, f"{shape} does not satisfy the profile", False)
        self._shapes[name] = tuple(shape)
        return True

    def set_tensor_address(self, name, address):
        assert type(address) is int
        if name not in self._engine.tensors or not address or address % 256:
            return _fail(self._engine.logger, f"bad name or alignment for {name}", False)
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        _require_context()
        assert type(stream) is int
        assert stream, "the default stream makes the whole device wait"
        engine, in_flight = self._engine, self._in_flight
        if (
            self._shapes.keys() != engine.profile.keys()
            or self._addresses.keys() != engine.tensors.keys()
        ):
            return _fail(engine.logger, "not all shapes and addresses are set", False)
        (batch,) = {shape[0] for shape in self._shapes.values()}
        arrays = {name: self._array(tensor, batch) for name, tensor in engine.tensors.items()}
        inputs = {name: arrays.pop(name) for name in self._shapes}

        def run(_):
            for name, result in zip(arrays, engine.session.run(list(arrays), inputs), strict=True):
                arrays[name][...] = result
            events.append(("execute", batch))
            in_flight.clear()

        in_flight.append(batch)
        self._callback = _HOST_FUNCTION(run)
        return not _cuda.cuLaunchHostFunc(ctypes.c_void_p(stream), self._callback, None)

    def _array(self, tensor, batch):
        shape, dtype = (batch, *tensor.shape[1:]), np.dtype(tensor.dtype.value)
        address, size = self._addresses[tensor.name], math.prod(shape) * dtype.itemsize
        base, room = ctypes.c_size_t(), ctypes.c_size_t()
        status = _cuda.cuMemGetAddressRange_v2(
            ctypes.byref(base), ctypes.byref(room), ctypes.c_size_t(address)
        )
        assert not status, f"{tensor.name} is not in device memory"
        assert address + size <= base.value + room.value, f"{tensor.name} does not fit its buffer"
        return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))
