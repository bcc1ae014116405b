"""These tests run on a real GPU or, with --emulate, on the stand-in driver."""

import os
import shutil
import sys

import pytest

from gla.errors import NoGpuError
from gla.kernels.cuda.compiler import cached_cubin
from gla.kernels.cuda.gpu import Gpu


@pytest.fixture(scope="session")
def is_emulated(request):
    return request.config.getoption("--emulate")


@pytest.fixture(scope="session")
def compiled_cache(tmp_path_factory):
    try:
        gpu = Gpu(0)
    except NoGpuError as error:
        pytest.skip(f"needs an NVIDIA GPU, or --emulate: {error}")
    gpu.close()
    folder = os.environ.get("GLA_TEST_CUBINS") or tmp_path_factory.mktemp("compiled")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLA_CACHE_DIR", str(folder))
        cached_cubin(gpu.architecture)
    return folder


@pytest.fixture(autouse=True)
def compiled_once(own_cache, compiled_cache, tmp_path):
    shutil.copytree(compiled_cache, tmp_path / "cache")


@pytest.fixture
def gpu():
    gpu = Gpu(0)
    yield gpu
    gpu.close()


@pytest.fixture
def counters(is_emulated):
    if not is_emulated:
        pytest.skip("reads the stand-in driver's counters")
    from tests.gpu.emulation.build import HOOK, counters

    state = counters()
    settings = state.byte_limit, state.compute_capability, state.context_error
    yield state
    state.byte_limit, state.compute_capability, state.context_error = settings
    state.before_kernel = HOOK()


@pytest.fixture
def tensorrt(is_emulated, monkeypatch):
    """The real one on a GPU, and the stand-in under emulation."""
    from gla.runtime.tensorrt.library import load_tensorrt

    if not is_emulated:
        yield pytest.importorskip("tensorrt")
        return
    from tests.gpu.emulation import tensorrt

    tensorrt.events.clear()
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt)
    load_tensorrt.cache_clear()
    yield tensorrt
    load_tensorrt.cache_clear()
