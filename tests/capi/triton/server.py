"""The real Triton on loopback, and tritonclient's two protocols."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request

import numpy as np
import tritonclient.grpc
import tritonclient.http

import gla
from tests.support.stored import BUNDLE, ROOT

PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
PATIENCE = 600  # seconds; it only turns a hang into a failure


def free_ports():
    """The first of three in a row, below those that Linux gives to clients."""
    for first in np.random.default_rng().integers(20_000, 32_000, 100).tolist():
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + 3):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise AssertionError("no free ports")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def add_model(repository, name, config="", bundle=BUNDLE):
    (repository / name).mkdir()
    (repository / name / "config.pbtxt").write_text(f'backend: "gla"\n{config}\n')
    (repository / name / "1").symlink_to(bundle)


class Server:
    def __init__(self, command, port, log):
        self.port, self.log = port, log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, cwd=ROOT, stdout=file, stderr=file, start_new_session=True
            )

    def __enter__(self):
        def has_started():
            assert self.process.poll() is None, self.log.read_text()
            if "Started Metrics Service" not in self.log.read_text():
                return False
            with socket.socket() as probe:  # that line is logged just before it listens
                return probe.connect_ex(("127.0.0.1", self.port + 2)) == 0

        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._kill)
            wait_until(has_started)
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self._kill()

    def _kill(self):
        """The whole group, since the server may be a child of make."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    @contextlib.contextmanager
    def client(self, protocol="http"):
        if protocol == "grpc":
            opened = tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{self.port + 1}")
        else:
            opened = tritonclient.http.InferenceServerClient(
                f"127.0.0.1:{self.port}", connection_timeout=PATIENCE, network_timeout=PATIENCE
            )
        with opened:
            yield Client(opened, PROTOCOLS[protocol])

    def ask(self, *arguments, protocol="http", **options):
        with self.client(protocol) as client:
            return client.ask(*arguments, **options)

    def metric(self, name, model):
        """Summed over its other labels."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port + 2}/metrics") as page:
            lines = re.findall(rf'^{name}{{model="{model}".*}} (\S+)$', page.read().decode(), re.M)
        return sum(map(float, lines))


class Client:
    def __init__(self, triton, module):
        self.triton, self._module = triton, module

    def input_of(self, files, shape=(-1, 1)):
        array = np.array(files, object).reshape(shape)
        photo = self._module.InferInput("photo", array.shape, "BYTES")
        photo.set_data_from_numpy(array)
        return [photo]

    def ask(self, files, parameters=None, model="gla", outputs=None, shape=(-1, 1), headers=None):
        wanted = outputs and [self._module.InferRequestedOutput(name) for name in outputs]
        options = {"outputs": wanted, "parameters": parameters, "headers": headers}
        return self.triton.infer(model, self.input_of(files, shape), **options)


def texts(answer, output="caption"):
    return [text.decode() for text in answer.as_numpy(output).flat]


def in_python(files, bundle=BUNDLE, **options):
    with gla.Captioner(bundle, "cpu") as captioner:
        return captioner.caption(files, **options)
