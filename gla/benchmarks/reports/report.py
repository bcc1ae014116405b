"""What a benchmark found, as tables and charts, and what a reader needs to know of the machine."""

import contextlib
import importlib.metadata
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gla.benchmarks.reports.charts import Chart
from gla.kernels.cuda.gpu import Gpu
from gla.version import VERSION

Row: TypeAlias = dict[str, Any]

_LIBRARIES = (
    "numpy",
    "pillow",
    "torch",
    "transformers",
    "onnxruntime",
    "onnxruntime-gpu",
    "openvino",
    "nncf",
    "tensorrt-cu13",
    "tensorrt-rtx",
    "pycocoevalcap",
)


class Column(NamedTuple):
    title: str
    template: str  # formatted with a row; the cell is empty if the row lacks a value
    is_text: bool = False  # text is set to the left, figures to the right
    width: int = 0  # the least, in a terminal

    def cell(self, row: Row) -> str:
        try:
            return self.template.format_map({k: v for k, v in row.items() if v is not None})
        except KeyError:
            return ""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]

    def used_columns(self) -> list[Column]:
        return [column for column in self.columns if any(map(column.cell, self.rows))]

    def text(self) -> str:
        columns = [
            column._replace(width=max(len(column.cell(row)) for row in self.rows))
            for column in self.used_columns()
        ]
        return "\n".join([_line(columns, None), *(_line(columns, row) for row in self.rows)])


@dataclass(frozen=True)
class Report:
    title: str
    result: dict[str, Any]  # what --json holds
    tables: Sequence[Table]
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = ()  # what a reader must not miss, such as an engine that did not run
    method: str = ""  # a paragraph for the page: what was measured, and how to read it


def _line(columns: Sequence[Column], row: Row | None) -> str:
    """A row, or with None the titles."""
    cells = []
    for column in columns:
        text = column.title if row is None else column.cell(row)
        width = max(column.width, len(column.title))
        cells.append(text.ljust(width) if column.is_text else text.rjust(width))
    return "  ".join(cells).rstrip()


# Of fixed widths, so that rows can be printed as they are measured.
DECODER_COLUMNS = (
    Column("engine", "{engine}", is_text=True, width=16),
    Column("precision", "{precision}", is_text=True),
    Column("batch", "{batch}"),
    Column("median ms", "{median_ms:.2f}"),
    Column("range ms", "{min_ms:.2f} - {max_ms:.2f}", width=17),
    Column("floor ms", "{floor_ms:.2f}"),
    Column("of floor", "{times_floor:.2f}x"),
    Column("speed-up", "{speedup:.2f}x"),
    Column("vs fastest", "{vs_fastest:.2f}x"),
    Column("same", "{same_captions}"),
    Column("near-ties", "{near_ties}"),
    Column("words", "{same_words:.0%}"),
    Column("back end", "{backend}", is_text=True),
)
HEADER = _line(DECODER_COLUMNS, None)


def table_line(row: Row) -> str:
    return _line(DECODER_COLUMNS, row)


def cpu_fact(name: str) -> str:
    """A field of /proc/cpuinfo, or nothing where there is none."""
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return ""


def versions_of(*libraries: str) -> dict[str, str]:
    """Of those that are installed."""
    found = {}
    for library in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found


def environment(threads: int, gpu: Gpu | None) -> dict[str, Any]:
    cpu = cpu_fact("model name") or platform.processor() or platform.machine()
    return {
        "hardware": {"cpu": cpu, "threads": threads, "gpu": gpu.name if gpu else None},
        "versions": {
            "gla": VERSION,
            "python": platform.python_version(),
            **versions_of(*_LIBRARIES),
        },
    }
