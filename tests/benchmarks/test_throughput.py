import os
import sys
from functools import partial
from pathlib import Path

import pytest

from gla.benchmarks.libgla import Libgla
from gla.benchmarks.sample import shuffled_photos
from gla.benchmarks.speed import throughput
from gla.benchmarks.speed.entrants import Entrant
from gla.errors import GlaError
from gla.kernels.native import library
from gla.runtime.settings import Settings
from tests.support.stored import BUNDLE, TINY


def test_bundles_are_timed_in_one_run_with_no_checkpoint(bench, photos):
    (photos / "broken.jpg").write_bytes(b"")
    sweep = "--batch", 4, "--sample", 7, "--repeats", 2
    result = bench("throughput", BUNDLE, TINY / "bundle-fp16", "--photos", photos, *sweep)
    rows = result.saved["rows"]
    assert [(row["bundle"], row["precision"]) for row in rows] == [
        ("bundle-fp32", "fp32"),
        ("bundle-fp16", "fp16"),
    ]
    for row in rows:
        assert row["calls"] == 4
        assert row["photos_per_second"] == pytest.approx(4000 / row["median_ms"])
        assert 0 < row["p50_ms"] <= row["p90_ms"] <= row["p99_ms"]
        assert list(row["stages_ms"]) == ["load", "encoder", "decoder"]
        assert row["cold_start_s"] > 0 < row["peak_memory_mb"]
        assert "fused-" in row["backend"]
        assert (row["compared_in"], row["speedup"]) == ("the export", None)
        assert row["compared"] >= row["same_captions"] > 0
    assert result.saved["photos"] == 6
    assert "broken.jpg" in result.stderr
    assert "no --checkpoint" in result.stderr


class Echo:
    """Captions a file with its name. It is unpickled in a worker, from this module."""

    backend = "echo"

    def __init__(self, calls_before_crash=99):
        self.calls = calls_before_crash

    def caption(self, files):
        self.calls -= 1
        if self.calls < 0:
            os._exit(3)
        return [f"a {file.name}" for file in files]

    def stage_ms(self, files):
        return {}


def test_an_engine_that_fails_or_crashes_costs_only_its_own_row():
    openers = {"crash": partial(Echo, 2), "absent": partial(__import__, "absent"), "gla": Echo}
    entrants = [Entrant(name, "fp32", lambda _, o=opener: o) for name, opener in openers.items()]
    race = throughput.Throughput(entrants, [Path("cat"), Path("dog")], ["a cat", "a cow"], 0)
    (row,) = race.measure(race.prepare(4), 4, 4, 2)
    assert (row["same_captions"], row["compared"], row["same_words"]) == (1, 2, 0.75)
    assert [(failed["engine"], failed["reason"][:28]) for failed in race.not_run] == [
        ("absent", "absent is not installed; ins"),
        ("crash", "its process ended (status 3)"),
    ]


def test_the_sample_follows_the_names_and_not_the_folder(photos):
    order = [photo.name for photo in shuffled_photos(photos)]
    assert order != sorted(order)
    (photos / order.pop(2)).unlink()
    assert [photo.name for photo in shuffled_photos(photos.rename(photos.with_name("b")))] == order


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--photos", "nowhere"], 1, "nowhere: no such folder"),
        (["--photos", BUNDLE], 1, "holds no photo"),
        (["--checkpoint", BUNDLE], 1, "is not a checkpoint"),
        (["--checkpoint", "default"], 1, "was not exported from"),
        (["--engine", "openvino"], 2, "no engine 'openvino'; it has gla:fp32"),
    ],
)
def test_bad_input_is_named(bench, photos, arguments, status, message):
    result = bench("throughput", BUNDLE, "--photos", photos, *arguments, status=status)
    assert message in result.stderr


def test_a_library_that_is_not_libgla_is_named():
    with pytest.raises(GlaError, match="does not load as libgla"):
        Libgla(Path(library()._name), BUNDLE, Settings("cpu", batch_size=1))


@pytest.mark.slow
def test_the_onnx_baselines_are_prepared_once_and_agree(bench, checkpoint_folder, photos, tmp_path):
    import onnx

    command = "throughput", BUNDLE, "--photos", photos, "--checkpoint", checkpoint_folder
    command += "--batch", 3, "--sample", 6, "--repeats", 1, "--threads", 1
    command += tuple(f"--engine={e}" for e in ("torch-eager", "onnxruntime", "openvino", "gla"))
    prepared = bench(*command, "--prepare", json_file=None)
    assert not prepared.stdout
    assert sys.modules["openvino_telemetry"] is None

    result = bench(*command)
    assert "preparing" not in result.stderr
    assert "loading the reference" not in result.stderr
    assert result.saved["not_run"] == []
    *baselines, ours = rows = result.saved["rows"]
    assert len(baselines) == 5
    assert [row["same_captions"] for row in rows if row["precision"] == "fp32"] == [6] * 4
    # Stock int8 changes most captions of a model with random weights.
    assert all(row["same_words"] > 0 for row in rows)
    assert ours["fastest_baseline"].endswith("fp32")

    cache = tmp_path / "cache" / "benchmarks"
    (encoder,) = cache.glob("encoder-onnxruntime-int8*/*.onnx")
    assert {"MatMulInteger", "QuantizeLinear"} <= {n.op_type for n in onnx.load(encoder).graph.node}
    assert all("FakeQuantize" in xml.read_text() for xml in cache.glob("*-int8*/*.xml"))


@pytest.mark.slow
def test_the_compiled_decoder_agrees(bench):
    arguments = "--bundle", BUNDLE, "--batch", 2, "--repeats", 1, "--engine", "torch-compile"
    (row,) = bench("decoder", *arguments).saved["rows"]
    assert (row["backend"], row["same_captions"]) == ("aot-inductor", 2)
