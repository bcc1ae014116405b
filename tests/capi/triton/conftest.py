import os
from pathlib import Path

import pytest

from tests.capi.builds import run
from tests.support.stored import ROOT

pytest.register_assert_rewrite("tests.capi.triton.server")


@pytest.fixture(scope="session")
def tritonserver(request):
    """The program. The backend is built too."""
    headers = ROOT / (os.environ.get("TRITON_INCLUDE") or "/opt/tritonserver/include")
    if not (headers / "triton/core/tritonbackend.h").exists():
        pytest.skip("needs Triton's headers; set TRITON_INCLUDE")
    request.getfixturevalue("release")
    return Path(run("make", "-s", "--no-print-directory", "tritonserver").stdout.strip())


@pytest.fixture(scope="session")
def start_triton(tritonserver, tmp_path_factory):
    from tests.capi.triton.server import Server, free_ports

    def start(repository, *flags):
        port = free_ports()
        command = [tritonserver, f"--model-repository={repository}", "--allow-gpu-metrics=false"]
        command.append(f"--backend-directory={ROOT / 'build/capi/backends'}")
        for offset, service in enumerate(("http", "grpc", "metrics")):
            command += [f"--{service}-address=127.0.0.1", f"--{service}-port={port + offset}"]
        return Server([*command, *flags], port, tmp_path_factory.mktemp("triton") / "log")

    return start


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def server(start_triton, repository):
    """It serves `gla`, and loads other models on request."""
    from tests.capi.triton.server import add_model

    add_model(repository, "gla")
    with start_triton(repository, "--model-control-mode=explicit", "--load-model=gla") as started:
        yield started
    assert started.process.returncode == 0, started.log.read_text()


@pytest.fixture
def load(server, repository):
    from tests.capi.triton.server import add_model

    def add_and_load(name, *arguments, **options):
        add_model(repository, name, *arguments, **options)
        with server.client() as client:
            client.triton.load_model(name)
            return client.triton.get_model_config(name)

    return add_and_load
