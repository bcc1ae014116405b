from importlib.util import find_spec
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.capi.binding", "tests.capi.builds")


@pytest.fixture(scope="session")
def release():
    """The folder that `make capi` fills."""
    from tests.capi.binding import Captioner
    from tests.capi.builds import make

    folder = make("capi")
    # Releases of ONNX Runtime round differently, so in this process libgla runs on Python's.
    (pythons,) = Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so.*")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLA_ONNXRUNTIME", str(pythons))
        Captioner().close()
    return folder


@pytest.fixture(scope="session")
def asan():
    from tests.capi.builds import make

    return make("capi-asan")


@pytest.fixture(scope="session")
def tsan():
    from tests.capi.builds import make

    return make("capi-tsan")


@pytest.fixture
def captioner(release):
    from tests.capi.binding import Captioner

    with Captioner() as opened:
        yield opened


@pytest.fixture(scope="session")
def stand_in_driver(release, tmp_path_factory):
    """The environment of a process whose libcuda.so.1 runs the CUDA source on the CPU."""
    from gla.kernels.cuda.compiler import SOURCES
    from tests.capi.builds import compile_driver
    from tests.gpu.emulation.build import build_kernels

    driver = compile_driver(release, tmp_path_factory.mktemp("driver"))
    return driver | {"GLA_EMULATED_KERNELS": build_kernels(SOURCES)}


@pytest.fixture
def stand_in_onnxruntime(release, tmp_path):
    from tests.capi.builds import compile_stand_in

    return compile_stand_in(release, tmp_path)
