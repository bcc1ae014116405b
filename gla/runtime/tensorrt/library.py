"""Importing TensorRT, and hearing what it says: it reports causes only to its logger."""

import collections
import functools
import importlib
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gla.errors import GlaError, GpuMemoryError, GpuUnavailableError, one_line
from gla.kernels.cuda.gpu import INSTALL_REMEDY

Result = TypeVar("Result")


class TensorRt:
    """A module with TensorRT's API (10, 11 or RTX) and the logger for all that is made with it."""

    def __init__(self, module: Any) -> None:
        self.api = module
        self.version = f"{module.__name__} {module.__version__}"
        self._messages: collections.deque[str] = collections.deque(maxlen=12)
        self.building = threading.Lock()  # builds at once would disturb each other's timings
        messages = self._messages

        class Logger(module.ILogger):  # type: ignore[misc]
            def __init__(self) -> None:
                module.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(module.ILogger.WARNING):
                    messages.append(one_line(message))

        self.logger = Logger()

    def start(self, kind: Callable[[Any], Result], name: str) -> Result:
        """A `Builder` or `Runtime`. With no usable device their constructors raise TypeError."""
        self.forget_log()
        try:
            return kind(self.logger)
        except TypeError as error:
            raise GpuUnavailableError(
                f"{self.version} could not start its {name}: {self.take_log()}"
            ) from error

    def checked(self, result: Result, action: str, batch_size: int | None = None) -> Result:
        """TensorRT fails by returning False or None. Raise then, with its log."""
        if result is not None and result is not False:
            return result
        said = self.take_log()
        if batch_size and re.search(
            r"out ?of ?memory|insufficient (workspace|memory)", said, re.IGNORECASE
        ):
            raise GpuMemoryError(f"{GpuMemoryError.at_batch(batch_size, 'encoder')} ({said})")
        raise GlaError(f"{self.version} could not {action}: {said}")

    def take_log(self) -> str:
        said = " | ".join(self._messages) or "its log is empty"
        self.forget_log()
        return said

    def forget_log(self) -> None:
        self._messages.clear()


@functools.cache
def load_tensorrt() -> TensorRt:
    """Cached, since the logger must outlive every engine. RTX serves if only it is installed."""
    failures = []
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            module = importlib.import_module(name)
        except (ImportError, OSError) as error:
            failures.append(one_line(error))
            continue
        if name == "tensorrt" and int(module.__version__.split(".")[0]) < 10:
            raise GpuUnavailableError(
                f"TensorRT {module.__version__} is too old; install 10 or later"
            )
        return TensorRt(module)
    raise GpuUnavailableError(
        f"TensorRT cannot be imported ({failures[0]}); {INSTALL_REMEDY} with access to "
        "NVIDIA's package index, or choose --encoder-backend onnx-cuda or cpu"
    )
