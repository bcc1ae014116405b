"""The record of engines that could not run. One runtime's fault must not cost the others' rows."""

import contextlib
from collections.abc import Iterator

from gla.benchmarks.reports.report import Row
from gla.errors import GlaError, one_line

_LONGEST_REASON = 400


@contextlib.contextmanager
def noting_failure(not_run: list[Row], engine: Row) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the runtimes' exceptions share no other base
        not_run.append(engine | {"reason": reason_of(error)})


def reason_of(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed; install gla with its [bench] extra"
    reason = one_line(error if isinstance(error, GlaError) else f"{type(error).__name__}: {error}")
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}…"
