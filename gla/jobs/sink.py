"""Text to a file or a pipe with no buffer between, and one clear line when that fails."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from gla.core.outputs import is_stream
from gla.errors import GlaError


@contextlib.contextmanager
def writing(name: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError as error:
        raise GlaError(f"cannot write {name}: its reader closed the pipe") from error
    except OSError as error:
        raise GlaError(f"cannot write {name}: {error.strerror or error}") from error


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")  # a file's name keeps its own bytes


@contextlib.contextmanager
def text_sink(path: Path | None, mode: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that writes to `path`, or with none to stdout."""

    def write(text: str) -> None:
        data = encoded(text)
        with writing(name):
            while data:
                data = data[file.write(data) :]
            file.flush()

    name = path or "stdout"
    if path is None or os.fspath(path) == "/dev/stdout":  # a socket cannot be opened by that name
        if sys.stdout is None:
            raise GlaError("cannot write stdout: it is closed")
        # Past Python's buffer, which would fail once more, and noisily, as the process exits.
        file = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        yield write
        return
    with writing(name):
        file = path.open("ab" if is_stream(path) else mode, buffering=0)
    try:
        yield write
    finally:
        with writing(name):  # a network file system may report a full disk only now
            file.close()
