"""What a reader of a result, and a cache key, need to know of this machine."""

import contextlib
import importlib.metadata
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

from gla.errors import one_line
from gla.version import VERSION

_LIBRARIES = (
    *("numpy", "pillow", "torch", "transformers", "pycocoevalcap"),
    *("onnxruntime", "onnxruntime-gpu", "openvino", "nncf"),
    *("tensorrt", "tensorrt-cu12", "tensorrt-cu13", "tensorrt-rtx"),
    *("pycuda", "cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cudnn-cu13"),
)
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "GLA_DEPENDENT_LAUNCH")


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


def bug_report_facts() -> dict[str, str]:
    """Nothing here starts CUDA, so a broken driver cannot hide them."""
    known = environment(0, None)
    machine = {"system": platform.platform(), "CPU": known["hardware"]["cpu"], "GPUs": _gpus()}
    variables = {name: repr(os.environ[name]) for name in _VARIABLES if name in os.environ}
    return {**machine, **known["versions"], **variables}


def _gpus() -> str:
    fields = "index,name,compute_cap,memory.total,memory.free,compute_mode,driver_version"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"none found ({one_line(error)})"
    return (done.stdout + done.stderr).strip()
