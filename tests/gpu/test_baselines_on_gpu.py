"""The baselines of gla-bench throughput --device cuda. They are opened in this process."""

import pickle

import pytest

import gla
from tests.support.stored import BUNDLE

pytest.importorskip("PIL")
pytest.importorskip("onnx")
pytest.importorskip("transformers")

from gla.benchmarks.speed.engines.table import baselines
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import Settings
from tests.support.baselines import reference_behind
from tests.support.pictures import encoded, pictures


@pytest.fixture
def cuda_provider(is_emulated, monkeypatch):
    """Under emulation the CPU stands in for it. This lists the device of each output."""
    onnxruntime, devices = import_onnxruntime(), []
    if not is_emulated:
        return None
    bind_output = onnxruntime.IOBinding.bind_output

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options=None, providers=(), **keywords):
            self.asked = [name if isinstance(name, str) else name[0] for name in providers]
            super().__init__(graph, options, ["CPUExecutionProvider"], **keywords)

        def get_providers(self):
            return self.asked

    def bind_on_the_cpu(binding, name, device, index):
        devices.append(device)
        bind_output(binding, name)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime.IOBinding, "bind_output", bind_on_the_cpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    return devices


@pytest.mark.slow
def test_each_baseline_gives_the_cpus_captions(
    tensorrt, cuda_provider, checkpoint_folder, tmp_path
):
    files = [tmp_path / f"{index}.png" for index in range(4)]
    for file, picture in zip(files, pictures(4), strict=True):
        file.write_bytes(encoded(picture))
    expected = [caption.text for caption in gla.Captioner(BUNDLE, "cpu").caption(files)]
    assert expected[:2] != expected[2:], "a stale buffer must show"
    work, reference = reference_behind(BUNDLE, checkpoint_folder)
    eager, *engines = baselines("throughput", work, Settings("cuda", threads=1))
    assert [eager.name, *(engine.name for engine in engines[::2])] == [
        "torch-eager",
        "onnxruntime",
        "tensorrt",
    ]
    for engine in engines:
        engine.prepare(reference.graphs(files), 2)
        opened = pickle.loads(pickle.dumps(engine)).open(2)
        assert opened.caption(files[:2]) + opened.caption(files[2:]) == expected, engine.precision
    if cuda_provider is not None:
        # The encoder's five outputs and the three of the preparation, and then the step's.
        assert cuda_provider[:9] == ["cuda"] * 8 + ["cpu"]
