"""An engine in a process of its own, so that its cold start, memory and crashes are its own too."""

import contextlib
import multiprocessing
import os
import re
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self, TypeVar

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine
from gla.benchmarks.speed.failures import reason_of
from gla.errors import GlaError

Answer = TypeVar("Answer")
_SECONDS_TO_LEAVE = 10


class Pass(NamedTuple):
    captions: list[str]
    latencies_ms: list[float]  # one for each batch


class Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def peak_memory_mb(self) -> float | None:
        """Not getrusage's figure, which starts from the parent's."""
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{self._process.pid}/status").read_text()
            if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                return int(found[1]) * 1024 / 1e6
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        """Waiting lets a runtime remove its temporary files."""
        self._connection.close()
        self._process.join(0 if interruption else _SECONDS_TO_LEAVE)
        self._process.kill()
        self._process.join()

    def call(self, method: Callable[..., Answer], *arguments: Any) -> Answer:
        """Calls a method of its `Host`, or raises GlaError with the engine's reason."""
        try:
            self._connection.send((method, arguments))
            reason, answer = self._connection.recv()
        except (EOFError, OSError):
            self._process.join(_SECONDS_TO_LEAVE)
            status = self._process.exitcode or 0
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise GlaError(f"its process ended ({how})") from None
        if reason:
            raise GlaError(reason)
        return answer  # type: ignore[no-any-return]


class Host:
    def open(self, engine: Engine, batch: int) -> str:
        """The back end that really runs."""
        self._engine, self._opened = engine, engine.open(batch)
        return self._opened.backend

    def caption(self, batches: Sequence[Sequence[Path]]) -> Pass:
        done = Pass([], [])
        for files in batches:
            start = perf_counter()
            captions = self._opened.caption(files)
            done.latencies_ms.append(1000 * (perf_counter() - start))
            done.captions.extend(captions)
        return done

    def profile(self, files: Sequence[Path]) -> Row:
        return self._engine.profile(self._opened, files)


def _serve(connection: Connection) -> None:
    os.dup2(2, 1)  # stdout is for the results
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    host = Host()
    reply: tuple[str | None, Any]  # why it failed, or the answer
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            try:
                reply = None, method(host, *arguments)
            except Exception as error:  # the runtimes' exceptions share no other base
                reply = reason_of(error), None
            connection.send(reply)
