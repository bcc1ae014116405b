"""The kernels' source to a cubin, through NVRTC. Users need no nvcc and no CUDA headers."""

from pathlib import Path
from typing import Any, NamedTuple

from gla.core.artifacts import Artifact
from gla.core.files import key_of
from gla.errors import GlaError, GpuUnavailableError, one_line
from gla.kernels.cuda.gpu import INSTALL_REMEDY

SOURCES = Path(__file__).with_name("device")
MAIN = "kernels.cu"


class Compiled(NamedTuple):
    cubin: bytes
    report: str  # the log, with the assembler's figures
    ptx: str


def cached_cubin(architecture: str) -> bytes:
    nvrtc = _import_nvrtc()
    facts = {"GPU architecture": architecture, "NVRTC": "{}.{}".format(*nvrtc.nvrtcVersion()[1:])}
    artifact = Artifact("CUDA kernel module", key_of(_sources()), facts)
    return artifact.read_or_build(lambda: compile_kernels(architecture).cubin)


def compile_kernels(architecture: str) -> Compiled:
    """For an architecture such as "sm_90"."""
    nvrtc, headers = _import_nvrtc(), _sources()
    source = headers.pop(MAIN)
    texts, names = ([item.encode() for item in items] for items in (headers.values(), headers))
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), MAIN.encode(), len(names), texts, names)
    try:
        # NVRTC's own cache would write to the home folder, and lose the assembler's report.
        options = [
            b"-std=c++17",
            f"-arch={architecture}".encode(),
            b"-lineinfo",
            b"-Xptxas=-v",
            b"--no-cache",
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        report = _text(_fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise GlaError(
                f"NVRTC cannot compile the kernels for {architecture}: {one_line(report)}"
            )
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return Compiled(cubin, report, _text(ptx))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _sources() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted(SOURCES.iterdir())}


def _fetch(program: Any, size_of: Any, get: Any) -> bytes:
    buffer = bytearray(size_of(program)[1])
    get(program, buffer)
    return bytes(buffer)


def _text(terminated: bytes) -> str:
    return terminated.rstrip(b"\0").decode(errors="replace")


def _import_nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError, OSError) as error:
        raise GpuUnavailableError(
            f"NVRTC cannot be loaded ({one_line(error)}); {INSTALL_REMEDY}"
        ) from error
    return nvrtc
