"""Which engines a run takes, and the record of those that could not run."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gla.benchmarks.reports.report import Row
from gla.errors import GlaError, OptionError, one_line

EAGER = "torch-eager"
_LONGEST_REASON = 400


@dataclass(frozen=True)
class Selection:
    engines: Sequence[str] = ()  # NAME or NAME:PRECISION; none means all
    precisions: Sequence[str] = ()  # none means all

    def among(self, known: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """The wanted pairs of engine and precision. Eager, the yardstick, suits any precision."""
        for wanted in self.engines:
            if not any(_names(wanted, *pair) for pair in known):
                listed = ", ".join(dict.fromkeys(map(":".join, known)))
                raise OptionError(f"this run has no engine {wanted!r}; it has {listed}")
        chosen = [
            (engine, precision)
            for engine, precision in known
            if not self.engines or any(_names(wanted, engine, precision) for wanted in self.engines)
            if not self.precisions or precision in self.precisions or engine == EAGER
        ]
        if not chosen:
            raise OptionError("--engine and --precision together leave nothing to run")
        return chosen


def _names(wanted: str, engine: str, precision: str) -> bool:
    """The name gla also stands for gla-fused."""
    name, _, wanted_precision = wanted.partition(":")
    return name in (engine, engine.partition("-")[0]) and wanted_precision in ("", precision)


def is_ours(row: Row) -> bool:
    return bool(row["engine"].startswith(("gla", "libgla")))


@contextlib.contextmanager
def noting_failure(not_run: list[Row], **engine: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # one runtime's fault must not cost the others' rows
        not_run.append(engine | {"reason": reason_of(error)})


def reason_of(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed; install gla with its [bench] extra"
    reason = one_line(error if isinstance(error, GlaError) else f"{type(error).__name__}: {error}")
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}…"
