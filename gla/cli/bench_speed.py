"""The options and the course of a run, which gla-bench decoder and throughput share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine
from gla.benchmarks.speed.engines.table import is_ours, select
from gla.benchmarks.speed.failures import noting_failure
from gla.benchmarks.speed.ratios import add_ratios, check_comparable, compare, name_of, read_result
from gla.benchmarks.speed.summary import not_run_notes, speed_report
from gla.cli.bench_output import about_run, publish, report_options
from gla.cli.common import PATH, threads_option
from gla.cli.encoder_options import Function, together
from gla.core.folded import MATRIX_TYPES
from gla.errors import GlaError
from gla.runtime.settings import MAX_BATCH, Settings

SPEED_HEADINGS = {"--engine": "Engines", "--json": "Results", "--help": "Other"}


def batch_option(verb: str, default: str) -> Callable[[Function], Function]:
    return click.option(
        "--batch",
        "batches",
        type=click.IntRange(1, MAX_BATCH),
        multiple=True,
        show_default=default,
        callback=lambda _, __, sizes: tuple(dict.fromkeys(sizes)),
        help=f"{verb} this batch size. Repeat the flag for more.",
    )


# The arguments of `SpeedRun`.
speed_options = together(
    click.option(
        "--engine",
        "engines",
        multiple=True,
        metavar="NAME[:PRECISION]",
        show_default="all",
        help="Time only this engine, such as gla, torch-eager, torch-compile, onnxruntime or "
        "openvino:int8. Repeat the flag for more.",
    ),
    click.option(
        "--precision",
        "precisions",
        type=click.Choice(list(MATRIX_TYPES)),
        multiple=True,
        show_default="all",
        help="Time only this precision; torch-eager, on which speed-ups are based, stays in "
        "the run. Repeat the flag for more.",
    ),
    click.option("--device", default="cpu", metavar="cpu|cuda[:N]", help="The device to run on."),
    threads_option,
    click.option(
        "--prepare",
        is_flag=True,
        help="Only export, calibrate and compile the other runtimes' models into the cache, so "
        "that a later run starts sooner.",
    ),
    report_options,
    click.option(
        "--compare",
        "old_file",
        type=PATH,
        metavar="OLD.json",
        help="Exit with status 1 if gla's speed-up over another runtime is lower than in this "
        "earlier --json result.",
    ),
    click.option(
        "--tolerance",
        type=click.IntRange(0, 99),
        default=10,
        help="The percentage by which --compare lets a speed-up fall.",
    ),
)


@dataclass
class SpeedRun:
    engines: tuple[str, ...]
    precisions: tuple[str, ...]
    device: str
    threads: int | None
    prepare: bool
    json_file: Path | None
    html_file: Path | None
    old_file: Path | None
    tolerance: int

    def __post_init__(self) -> None:
        if self.device == "auto":
            message = "a benchmark names its device: cpu or cuda"
            raise click.BadParameter(message, param_hint="--device")
        if self.prepare and (self.json_file or self.html_file or self.old_file):
            raise click.UsageError("--prepare times nothing, so it has no result to write")
        self.settings = Settings(self.device, threads=self.threads)
        self._old = read_result(self.old_file) if self.old_file else None

    def describe(self, benchmark: str, **work: Any) -> dict[str, Any]:
        """A result without its rows. It refuses a missing GPU, or an old result of other work."""
        gpu_index = self.settings.gpu_index if self.settings.needs_gpu else None
        result = about_run(benchmark, self.settings.thread_count, gpu_index) | work
        if self._old and self.old_file:
            check_comparable(self._old, result, self.old_file)
        return result

    def run(
        self,
        result: dict[str, Any],
        known: Sequence[Engine],
        batches: Sequence[int],
        measure: Callable[[Sequence[Engine], int, list[Row]], list[Row]],
    ) -> None:
        """Everything is built before anything is timed."""
        engines = select(known, self.engines, self.precisions)
        rows: list[Row] = []
        not_run: list[Row] = []
        prepared: dict[int, list[Engine]] = {batch: [] for batch in batches}
        for batch, ready in prepared.items():
            for engine in (engine for engine in engines if engine.suits(batch)):
                with noting_failure(not_run, engine.fields(batch)):
                    engine.prepare(batch)
                    ready.append(engine)
        if self.prepare:
            if not_run:
                click.echo("\n".join(not_run_notes(not_run)), err=True)
                raise GlaError("not every engine could be prepared")
            return
        for batch, ready in prepared.items():
            add_ratios(measured := measure(ready, batch, not_run))
            rows += measured
        self._finish(result | {"rows": rows, "not_run": not_run})

    def _finish(self, result: dict[str, Any]) -> None:
        if self._old:
            result["comparison"] = compare(self._old["rows"], result["rows"], self.tolerance / 100)
        publish(speed_report(result), self.json_file, self.html_file)
        if failed := next(filter(is_ours, result["not_run"]), None):
            raise GlaError(f"{name_of(failed)} did not run: {failed['reason']}")
        if not result["rows"]:
            raise GlaError("no engine ran")
        if self._old:
            self._judge([change["verdict"] for change in result["comparison"]])

    def _judge(self, verdicts: list[str]) -> None:
        if count := verdicts.count("regressed"):
            raise GlaError(
                f"regression: {count} of {len(verdicts)} ratios fell more than {self.tolerance}% "
                f"below those in {self.old_file}"
            )
        if "held" not in verdicts:
            raise GlaError(
                f"this run measured none of the ratios in {self.old_file}; take its engines and "
                "batch sizes"
            )
