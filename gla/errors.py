"""Errors that a user can cause. Each message is one line, and gives the remedy where one exists."""

import contextlib
import re
from collections.abc import Iterator

# How the system, ONNX Runtime, PyTorch, the loader and threads report a lack of memory.
_NO_MEMORY = re.compile(
    "Cannot allocate memory|bad_alloc|Failed to allocate memory|can't allocate memory|"
    "failed to map segment|can't start new thread"
)


class GlaError(Exception):
    """Base of every error that bad input or a missing dependency can cause."""


class PhotoError(GlaError):
    """One photo cannot be captioned."""


class BundleError(GlaError):
    """A bundle is missing, damaged, altered or too new."""


class CheckpointError(GlaError):
    """A checkpoint is missing, damaged or too new."""


class ParityError(GlaError):
    """An exported bundle disagrees with the model that it came from."""


class GpuUnavailableError(GlaError):
    """Something that the GPU path needs is missing."""


class NoGpuError(GpuUnavailableError):
    """There is no driver, or it sees no GPU."""


class WrongEngineError(GlaError):
    """A GPU's encoder does not give the reference's outputs for the bundle's probe."""


class NotEnoughMemoryError(GlaError):
    """The host is out of memory."""


class GpuMemoryError(GlaError):
    """The GPU is out of memory."""

    @classmethod
    def at_batch(cls, batch_size: int, stage: str) -> "GpuMemoryError":
        remedy = f"try --batch-size {batch_size // 2}" if batch_size > 1 else "free some of it"
        return cls(f"the GPU is out of memory in the {stage} at a batch of {batch_size}; {remedy}")


class OptionError(GlaError, ValueError):
    """An argument is outside its allowed range."""


@contextlib.contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GlaError(
            f"{purpose} needs {error.name}, which is not installed; install gla with its "
            f"[{extra}] extra"
        ) from error


@contextlib.contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """Libraries report it in many ways, some of which look like a damaged file."""
    try:
        yield
    except (NotEnoughMemoryError, GpuMemoryError, GpuUnavailableError):
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, MemoryError) or _NO_MEMORY.search(str(cause))):
            cause = cause.__cause__
        if cause is None:
            raise
        raise NotEnoughMemoryError(
            "there is not enough memory; allow the process more, or use fewer threads, a smaller "
            "batch or a smaller model"
        ) from error


def one_line(message: object) -> str:
    return " ".join(str(message).split())
