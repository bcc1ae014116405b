"""Work in a process of its own, so that its start, its memory and its crashes are its own too."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from gla.errors import GlaError, one_line

Value = TypeVar("Value")
_LONGEST_REASON = 400
_SECONDS_TO_LEAVE = 10  # in which a runtime removes its temporary files


def in_own_process(
    generator: Callable[..., Iterator[Value]], *arguments: Any, timeout: float | None = None
) -> Iterator[Value]:
    """The process is idle until its next value is asked for. Any failure is a `GlaError`."""
    # It imports from where this process does, and not from the working folder.
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ours, theirs = Pipe()
    with theirs:  # what it prints goes to stderr, since stdout is for the results
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2, env=environment)
    try:
        ours.send((generator, arguments))
        while ours.poll(timeout):
            if isinstance(value := ours.recv(), GlaError):
                raise value
            if value is StopIteration:  # how it ends from here on changes no result
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_SECONDS_TO_LEAVE)
                return
            yield value
            ours.send(None)
        raise GlaError(f"it gave no answer in {timeout} seconds")
    except (EOFError, OSError):
        status = process.wait(_SECONDS_TO_LEAVE)
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        raise GlaError(f"its process ended ({how})") from None
    finally:
        ours.close()
        process.kill()
        process.wait()


def reason_of(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed; install gla with its [bench] extra"
    reason = one_line(error if isinstance(error, GlaError) else f"{type(error).__name__}: {error}")
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}…"


def _serve(parent: Connection) -> None:
    try:
        generator, arguments = parent.recv()
        for value in generator(*arguments):
            parent.send(value)
            parent.recv()
        parent.send(StopIteration)
    except Exception as error:  # the runtimes' exceptions share no other base
        parent.send(GlaError(reason_of(error)))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    with contextlib.suppress(ConnectionError):  # the parent was killed
        _serve(Connection(os.dup(0)))
