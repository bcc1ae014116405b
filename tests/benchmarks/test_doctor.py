"""gla-bench doctor where there is no GPU. tests/gpu has it on the other routes."""

import os
import re
import sys

import pytest
from click.testing import CliRunner

from gla.benchmarks.doctor import routes
from gla.benchmarks.machine import bug_report_facts
from gla.cli.bench_doctor import doctor
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.runtime.settings import Settings
from tests.support.stored import ROOT, run_python

ON_CPU = Settings("cpu", decoder="fused")


def test_it_needs_no_gpu_no_torch_and_no_network(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.modules['torch'] = None\n"
        "sys.addaudithook(lambda event, _: event == 'socket.connect' and sys.exit(event))\n"
    )
    out, errors = run_python(
        "from gla.cli.bench import main; main(['doctor'])",
        PYTHONPATH=os.pathsep.join(map(str, (tmp_path, ROOT))),
        CUDA_VISIBLE_DEVICES="",
    )
    assert errors == ""
    for name in ("system", "CPU", "GPUs", "gla", "onnxruntime"):
        assert re.search(rf"^{name}\b.*  \S", out, re.M)
    assert "--device cpu: ok" in out
    assert re.search(r"in fp32: 20 of 20 captions equal.*\n.*in fp16: 20 of 20", out)
    assert len(re.findall(r"--device cuda:0 .*: cannot run\n  .*NVIDIA driver", out)) == 3


@pytest.mark.parametrize(
    ("tensor", "factor"), [("attention_score", 1.1), ("context_gates", -1), ("embedding", 1e-9)]
)
def test_a_decoder_that_computes_wrongly_fails(monkeypatch, tensor, factor):
    start = FusedCpuDecoder.__init__

    def spoilt(decoder, shape, weights, *others):
        start(decoder, shape, weights | {tensor: weights[tensor] * factor}, *others)

    monkeypatch.setattr(FusedCpuDecoder, "__init__", spoilt)
    status, detail = routes.check_route(ON_CPU)
    assert status == "FAILED"
    assert "it needs 15 and 1e-03" in detail


def test_a_crash_is_reported_and_sets_the_exit_status(tmp_path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "onnxruntime.py").write_text(
        "import os, sys; print('bad state', file=sys.stderr); os._exit(9)"
    )
    monkeypatch.setattr("gla.cli.bench_doctor.routes", lambda _: [ON_CPU, ON_CPU])
    result = CliRunner().invoke(doctor)
    assert result.exit_code == 1
    assert result.stdout.count("FAILED\n  its process ended (status 9)") == 2
    assert capfd.readouterr().err.count("bad state") == 2


def test_a_route_that_hangs_fails(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "onnxruntime.py").write_text("import time; time.sleep(600)")
    monkeypatch.setattr(routes, "HANG_SECONDS", 0.1)
    assert routes.try_route(ON_CPU) == ("FAILED", "it gave no answer in 0.1 seconds")


def test_a_missing_package_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    status, detail = routes.check_route(ON_CPU)
    assert status == "cannot run"
    assert re.search(r"needs onnx.*\[cpu\] extra", detail)


@pytest.mark.parametrize(
    ("said", "status"), [("0, T4, 7.5, 15360 MiB, 580.65.06", 0), ("Driver mismatch", 18)]
)
def test_what_nvidia_smi_says_is_listed(tmp_path, monkeypatch, said, status):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{said}'; exit {status}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert bug_report_facts()["GPUs"] == said
