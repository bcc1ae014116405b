"""Errors that a user can cause. Each message is one line, and gives the remedy where one exists."""

import contextlib
from collections.abc import Iterator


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


def one_line(message: object) -> str:
    return " ".join(str(message).split())
