"""ONNX Runtime sessions, with named errors and safe behaviour after fork."""

import contextlib
import ctypes
import functools
import os
import re
import sys
import weakref
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gla.errors import BundleError, GlaError, GpuMemoryError, GpuUnavailableError, one_line
from gla.kernels.cuda.gpu import INSTALL_REMEDY

_CUDA = "CUDAExecutionProvider"
_live_sessions: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _abandon_sessions() -> None:
    """A session's destructor joins its threads, which a forked child lacks. So none may run."""
    for session in _live_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


os.register_at_fork(after_in_child=_abandon_sessions)


@functools.cache
def import_onnxruntime() -> Any:
    if all(any(distributions(name=name)) for name in ("onnxruntime-gpu", "onnxruntime")):
        raise GlaError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files; "
            "run 'pip uninstall onnxruntime onnxruntime-gpu', then install one of them"
        )
    # Its telemetry writes to the home folder, calls out, and can hang a forked child.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise GlaError(
            f"onnxruntime cannot be imported ({error}); install gla with its [cpu] or [gpu] extra"
        ) from error
    return onnxruntime


def cuda_provider(gpu_index: int, **options: str) -> list[Any]:
    onnxruntime = import_onnxruntime()
    if _CUDA not in onnxruntime.get_available_providers():
        raise GpuUnavailableError(f"this ONNX Runtime has no CUDA provider; {INSTALL_REMEDY}")
    with contextlib.redirect_stdout(sys.stderr):  # it prints what it cannot find
        onnxruntime.preload_dlls()  # CUDA and cuDNN from their pip packages
    return [(_CUDA, {"device_id": gpu_index, "use_tf32": 0, **options})]


class Session:
    def __init__(
        self, graph: Path, threads: int, gpu_index: int | None = None, contents: bytes | None = None
    ) -> None:
        """`contents` are run in place of the file's."""
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors arrive as exceptions
        # Its idle threads would otherwise spin on the cores that the fused decoder needs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._graph, self._is_on_gpu = graph, gpu_index is not None
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu_index is not None:
            # It would otherwise round an int8 graph's biases to int32, in fp16, which can overflow.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
            # By default it times every convolution algorithm, again for each new batch size.
            providers = cuda_provider(gpu_index, cudnn_conv_algo_search="HEURISTIC")
        try:
            if re.search("[\udc80-\udcff]", str(graph)):  # it takes only paths that are UTF-8
                contents = contents or graph.read_bytes()
            # Its own fallback would move the model to the CPU with no more than a printed line.
            self._session = onnxruntime.InferenceSession(
                contents or graph, options, providers, enable_fallback=0
            )
        except Exception as error:  # its exceptions share no other base
            kind = BundleError if gpu_index is None else GpuUnavailableError
            raise kind(f"{graph}: ONNX Runtime cannot load it: {one_line(error)}") from error
        _live_sessions.add(self._session)
        if gpu_index is not None and _CUDA not in self._session.get_providers():
            raise GpuUnavailableError(
                "ONNX Runtime's CUDA provider did not start; it needs CUDA 13 and cuDNN 9, so "
                + INSTALL_REMEDY
            )

    def check_shapes(self, **expected: tuple[int, ...]) -> None:
        """Refuse a graph whose named tensors differ, past the batch axis, from the manifest's."""
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        found = {tensor.name: tuple(tensor.shape[1:]) for tensor in tensors}
        for name, shape in expected.items():
            if found.get(name) != shape:
                raise BundleError(
                    f"{self._graph}: {name} is {found.get(name)}, but the manifest implies {shape}"
                )

    def run(self, outputs: tuple[str, ...], **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            return list(self._session.run(outputs, inputs))
        except Exception as error:
            if self._is_on_gpu and re.search("Failed to allocate memory|out of memory", str(error)):
                raise GpuMemoryError.at_batch(len(inputs["pixels"]), "encoder") from error
            raise GlaError(f"{self._graph}: ONNX Runtime failed: {one_line(error)}") from error
