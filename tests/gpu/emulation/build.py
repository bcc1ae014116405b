"""Builds the stand-in driver and the emulated kernels, and puts them in front of this process."""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import subprocess
from pathlib import Path

from gla.kernels.cuda.compiler import SOURCES
from tests.support.stored import ROOT

HERE = Path(__file__).parent
COMPILER = ["g++", "-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-pthread"]


HOOK = ctypes.CFUNCTYPE(None)
_COUNTS = (
    "byte_limit live_bytes live_objects allocations graph_launches downloads graph_nodes "
    "programmatic_edges compute_capability context_error"
)


class Counters(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_long) for name in _COUNTS.split()), ("before_kernel", HOOK))


def counters():
    return Counters.in_dll(ctypes.CDLL("libcuda.so.1"), "emulated_counters")


def install():
    driver = build_driver()
    ctypes.CDLL(str(driver))
    os.environ["GLA_EMULATED_KERNELS"] = str(build_kernels(SOURCES))
    # For processes that tests start.
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(
        filter(None, [str(driver.parent), os.environ.get("LD_LIBRARY_PATH")])
    )


def build_kernels(sources, optimisation="-O2", architecture=90):
    # The sanitizers trap on an index past a shared array, and on a misaligned vector load.
    flags = [
        optimisation,
        "-fsanitize=bounds-strict,alignment",
        "-fsanitize-undefined-trap-on-error",
    ]
    flags += [
        f"-D__CUDA_ARCH__={architecture}0",
        "-fvisibility=hidden",
        "-fno-strict-aliasing",
        "-U_FORTIFY_SOURCE",
        "-Wno-unknown-pragmas",
    ]
    inputs = [HERE / "kernels.cpp", HERE / "cuda_threads.h", *sorted(sources.iterdir())]
    return _built(
        f"kernels-{architecture}{optimisation}.so",
        inputs,
        [*flags, f"-I{sources}", HERE / "kernels.cpp"],
    )


def build_driver():
    """pycuda will not load unless all that it links to exists, so the rest are weak refusals."""
    (extension,) = Path(importlib.util.find_spec("pycuda").origin).parent.glob("_driver*.so")
    wanted = re.findall(r" U (cu\w+)", subprocess.check_output(["nm", "-D", extension], text=True))
    refusals = "".join(
        f'extern "C" __attribute__((weak)) int {name}() {{ return 801; }}\n' for name in wanted
    )
    headers = importlib.metadata.distribution("nvidia-cuda-runtime").locate_file(
        "nvidia/cu13/include"
    )
    arguments = [
        "-isystem",
        headers,
        "-Wl,-soname,libcuda.so.1",
        HERE / "driver.cpp",
        "-ldl",
        "-xc++",
        "-",
    ]
    return _built("libcuda.so.1", [HERE / "driver.cpp", extension], arguments, refusals)


def _built(name, inputs, arguments, standard_input=""):
    key = hashlib.sha256(
        b"".join(path.read_bytes() for path in [Path(__file__), *inputs])
    ).hexdigest()
    target = ROOT / "build" / "emulation" / key[:12] / name
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{name}.{os.getpid()}")
        subprocess.run(
            [*COMPILER, *arguments, "-o", partial], input=standard_input, text=True, check=True
        )
        partial.replace(target)
    return target
