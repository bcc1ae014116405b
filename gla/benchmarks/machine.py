"""What a reader of a result, and a cache key, need to know of this machine."""

import contextlib
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

from gla.version import VERSION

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


def cpu_fact(name: str) -> str:
    """A field of /proc/cpuinfo, or nothing where there is none."""
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return ""


def int8_saturates() -> bool:
    """Without VNNI, x86 adds each pair of products in 16 bits, which 8-bit weights overflow."""
    flags = cpu_fact("flags")  # only x86 has this field
    return bool(flags) and "vnni" not in flags


def versions_of(*libraries: str) -> dict[str, str]:
    """Of those that are installed."""
    found = {}
    for library in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found


def environment(threads: int, gpu_name: str | None) -> dict[str, Any]:
    cpu = cpu_fact("model name") or platform.processor() or platform.machine()
    versions = {"gla": VERSION, "python": platform.python_version(), **versions_of(*_LIBRARIES)}
    return {"hardware": {"cpu": cpu, "threads": threads, "gpu": gpu_name}, "versions": versions}
