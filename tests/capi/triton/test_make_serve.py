"""make serve, the manual's calls, the benchmark and the installed backend."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.capi.builds import run
from tests.capi.triton.server import Server, add_model, free_ports, in_python, texts
from tests.support.doc_pages import blocks_of
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, ROOT

PHOTO = encoded(picture(0), "JPEG")


def listening(port):
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    sockets += [line.split() for line in Path("/proc/net/tcp6").read_text().splitlines()]
    ours = [s[1] for s in sockets if s[1].endswith(f":{port:04X}") and s[3] == "0A"]
    return {address[:-5].removeprefix("0000000000000000FFFF0000") for address in ours}


def test_it_serves_on_loopback_and_keeps_edits_to_its_repository(tritonserver, tmp_path):
    bundle, port = shutil.copytree(BUNDLE, tmp_path / "it's a; bundle"), free_ports()
    command = ["make", "serve", f"BUNDLE={bundle}", f"PORT={port}"]
    with Server(command, port, tmp_path / "log") as server:
        assert texts(server.ask([PHOTO], protocol="grpc")) == [in_python(PHOTO).text]
        assert [listening(port + offset) for offset in range(3)] == [{"0100007F"}] * 3
    assert "successfully unloaded 'gla'" in server.log.read_text()

    repository = Path(server.log.read_text().split("Model repository: ")[1].splitlines()[0])
    (repository / "gla" / "config.pbtxt").write_text('backend: "gla" max_batch_size: 7')
    with Server(command, port, tmp_path / "log") as server, server.client() as client:
        assert client.triton.get_model_config("gla")["max_batch_size"] == 7
    shutil.rmtree(repository)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("BUNDLE=docs", "BUNDLE=docs is not"),
        ("PORT=65534", "PORT=65534 is not"),
        ("PORT=80 80", "PORT=80 80 is not"),
        ("TRITON_INCLUDE=docs", "headers are not in docs"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_built(argument, message):
    command = "make", "-s", "--no-print-directory", "serve", f"PORT={free_ports()}", argument
    refused = run(*command, status=2)
    assert (message in refused.stderr, refused.stdout) == (True, "")


def test_the_manuals_calls_work(server, tmp_path):
    def output_of(program, sign):
        (code,) = (text for _, _, text in blocks_of(ROOT / "docs/serving.md") if sign in text)
        code = code.replace(":8000", f":{server.port}").replace(":8001", f":{server.port + 1}")
        return subprocess.check_output([program, "-c", code], cwd=tmp_path, text=True)

    (tmp_path / "photo.jpg").write_bytes(PHOTO)
    outputs = {
        each["name"]: each["data"] for each in json.loads(output_of("sh", "curl"))["outputs"]
    }
    expected = in_python(PHOTO)
    assert outputs == {"caption": [expected.text], "score": [pytest.approx(expected.score, 1e-4)]}
    assert output_of(sys.executable, "tritonclient") == in_python(PHOTO, beam_size=5).text + "\n"


def test_the_installed_backend_runs_on_the_installed_libgla(start_triton, release, tmp_path):
    prefix, models = tmp_path / "prefix", tmp_path / "models"
    run("cmake", "--install", release, "--prefix", prefix)
    run("cmake", "--install", release, "--prefix", prefix, "--component", "triton")
    models.mkdir()
    add_model(models, "gla")
    with start_triton(models, f"--backend-directory={prefix / 'backends'}") as server:
        assert texts(server.ask([PHOTO])) == [in_python(PHOTO).text]
        loaded = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
    ours = [line for line in loaded if "gla.so" in line]
    assert ours
    assert all(str(prefix) in line for line in ours)


def test_the_benchmark_reports_both_protocols_alone_and_under_load(tritonserver, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(PHOTO)
    flags = f"--port={free_ports()}", "--seconds=0"
    report = run(sys.executable, "tools/triton_benchmark.py", BUNDLE, tmp_path, *flags).stdout
    for protocol in ("HTTP", "gRPC"):
        alone, loaded = (line for line in report.splitlines() if protocol in line)
        assert ("ms on the same photo" in alone, "% of libgla's best" in loaded) == (True, True)
