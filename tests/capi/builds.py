"""Building libgla and the C programs that the tests run against it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.stored import ROOT

HERE = Path(__file__).parent
STRICT_C99 = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]


def run(*command, status=0, **environment):
    """The time limit only turns a hang into a failure."""
    done = subprocess.run(
        command,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=ROOT,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=1800,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def in_own_process(check, **environment):
    """A driver or an ONNX Runtime stays for the life of its process."""
    code = f"from {check.__module__} import {check.__name__} as check; check()"
    done = run(sys.executable, "-c", code, **environment)
    assert done.stdout + done.stderr == ""


def make(target):
    done = run("make", "-f", "capi/capi.mk", target)
    assert "warning:" not in done.stderr.replace("warning: jobserver", ""), done.stderr
    return ROOT / "build" / target


def cmake_setting(build, name):
    lines = (build / "CMakeCache.txt").read_text().splitlines()
    (value,) = (line.partition("=")[2] for line in lines if line.startswith(f"{name}:"))
    return value


def compile_driver(build, folder):
    """The environment of a process whose libcuda.so.1 is the stand-in, as yet with no kernels."""
    from tests.gpu.emulation import build as emulation

    headers = ["-isystem", cmake_setting(build, "GLA_CUDA_INCLUDE")]
    linking = ["-ldl", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"]
    run(*emulation.COMPILER, *headers, emulation.HERE / "driver.cpp", *linking)
    return {"LD_LIBRARY_PATH": folder}


def compile_stand_in(build, folder):
    """The environment of a process whose ONNX Runtime is stand_in_onnxruntime.c."""
    library, source = folder / "libonnxruntime.so", HERE / "stand_in_onnxruntime.c"
    headers = ["-isystem", cmake_setting(build, "onnxruntime_include")]
    run("cc", "-shared", "-fPIC", "-Wall", "-Werror", *headers, source, "-ldl", "-o", library)
    return {
        "GLA_ONNXRUNTIME": library,
        "STAND_IN_REAL": cmake_setting(build, "onnxruntime_library"),
        "STAND_IN_RECORD": folder / "record",
        "STAND_IN_PROVIDERS": "TensorRT CUDA",
    }


def compile_client(build, source):
    """With the build's own compiler and sanitizers."""
    settings = ("CMAKE_C_COMPILER", "CMAKE_C_FLAGS", "CMAKE_EXE_LINKER_FLAGS")
    compiler = " ".join(cmake_setting(build, name) for name in settings).split()
    program = build / source.stem
    linking = ["-pthread", f"-L{build}", "-lgla", f"-Wl,-rpath,{build}"]
    run(*compiler, *STRICT_C99, "-Icapi/include", source, *linking, "-o", program)
    return program
