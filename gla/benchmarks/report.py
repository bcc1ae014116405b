"""Benchmark rows as a terminal table, and what a reader needs to know of the machine."""

import contextlib
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gla.kernels.cuda.gpu import Gpu
from gla.version import VERSION

_COLUMNS = "{:<18}{:<10}{:>5}{:>11}{:>19}{:>10}{:>10}{:>7}{:>11}"
HEADER = _COLUMNS.format(
    "engine",
    "precision",
    "batch",
    "median ms",
    "range ms",
    "read ms",
    "speed-up",
    "same",
    "near-ties",
)


def table_line(row: dict[str, Any]) -> str:
    return _COLUMNS.format(
        row["engine"],
        row["precision"],
        row["batch"],
        f"{row['median_ms']:.2f}",
        f"{row['min_ms']:.2f} - {row['max_ms']:.2f}",
        f"{row['read_ms']:.2f}" if "read_ms" in row else "",
        f"{row['speedup']:.2f}x",
        row["same_captions"],
        row.get("near_ties", ""),
    )


def environment(threads: int, gpu: Gpu | None) -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            cpu = found[1]
    return {
        "hardware": {"cpu": cpu, "threads": threads, "gpu": gpu.name if gpu else None},
        "versions": {
            "gla": VERSION,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "torch": torch.__version__,
        },
    }
