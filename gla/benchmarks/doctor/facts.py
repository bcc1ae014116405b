"""The hardware and the versions that a bug report needs."""

import ctypes
import os
import platform
import subprocess

from gla.benchmarks.machine import cpu_fact, versions_of
from gla.errors import one_line
from gla.version import VERSION

_DISTRIBUTIONS = {
    "NVRTC": ("nvidia-cuda-nvrtc",),
    "cuDNN": ("nvidia-cudnn-cu13",),
    "TensorRT": ("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-rtx"),
    "ONNX Runtime": ("onnxruntime", "onnxruntime-gpu"),
    "pycuda": ("pycuda",),
    "cuda-bindings": ("cuda-bindings",),
}
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "GLA_DEPENDENT_LAUNCH")


def facts() -> list[tuple[str, str]]:
    """Names and values. Nothing here starts CUDA, so a broken driver cannot hide them."""
    return [
        ("gla", f"{VERSION}, on Python {platform.python_version()}, {platform.platform()}"),
        ("CPU", cpu_fact("model name") or platform.machine()),
        *_from_nvidia_smi(),
        ("CUDA", _cuda_version()),
        *((name, _installed(choices)) for name, choices in _DISTRIBUTIONS.items()),
        *(("environment", f"{n}={os.environ[n]!r}") for n in _VARIABLES if n in os.environ),
    ]


def _from_nvidia_smi() -> list[tuple[str, str]]:
    fields = "driver_version,index,name,compute_cap,memory.total,memory.free,compute_mode"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = "was not found" if isinstance(error, FileNotFoundError) else f"failed: {error}"
        return [("driver", f"unknown: nvidia-smi {cause}"), ("GPU", "none found")]
    rows = [line.split(", ") for line in done.stdout.splitlines()]
    if done.returncode or {len(row) for row in rows} != {fields.count(",") + 1}:
        said = one_line(done.stdout + done.stderr)
        return [("driver", f"unknown: nvidia-smi says: {said}"), ("GPU", "none found")]
    return [("driver", rows[0][0])] + [
        (
            f"GPU {index}",
            f"{name}, compute capability {capability}, {free} of {total} free, {mode} mode",
        )
        for _, index, name, capability, total, free, mode in rows
    ]


def _cuda_version() -> str:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return "none: libcuda.so.1 was not found"
    return f"{version.value // 1000}.{version.value % 1000 // 10}, in the driver"


def _installed(distributions: tuple[str, ...]) -> str:
    found = versions_of(*distributions).items()
    return ", ".join(f"{version} ({name})" for name, version in found) or "not installed"
