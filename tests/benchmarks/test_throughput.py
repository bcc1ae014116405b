import atexit
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from gla.benchmarks.sample import shuffled_photos
from gla.benchmarks.speed.engines.base import Engine, Pipeline
from gla.benchmarks.speed.throughput import Throughput
from gla.benchmarks.speed.timing import Benchmark
from gla.errors import GlaError
from gla.kernels.native import library
from gla.parity.libgla import Libgla
from gla.runtime.settings import Settings
from tests.support.baselines import reference_behind
from tests.support.captioning import reseal
from tests.support.fused import fused_bundle
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, TINY


def test_bundles_are_timed_in_one_run_with_no_checkpoint(bench, photos, tmp_path):
    (large := tmp_path / "large").mkdir()
    (large / "camera.jpg").write_bytes(encoded(picture(0, (400, 300)), "JPEG"))
    (photos / "broken.jpg").write_bytes(b"")
    sweep = "--batch", 4, "--sample", 7, "--repeats", 2, "--large-photos", large
    result = bench("throughput", BUNDLE, TINY / "bundle-fp16", "--photos", photos, *sweep)
    rows = result.saved["rows"]
    assert [row["precision"] for row in rows] == ["fp32", "fp16"]
    for row in rows:
        assert row["photos_per_second"] == pytest.approx(4000 / row["median_ms"])
        assert 0 < row["p50_ms"] <= row["p90_ms"] <= row["p99_ms"]
        assert list(row["stages_ms"]) == ["load", "encoder", "decoder"]
        assert row["cold_start_s"] > 0 < row["peak_memory_mb"]
        assert "fused-" in row["backend"]
        assert (row.get("compared"), row["speedup"]) == (None, None)
        rates = row["large_photos_per_second"], row["folder_photos_per_second"]
        assert (row["large_share"], row["large_megapixels"]) == (rates[0] / rates[1], 0.12)
    assert "large/s" in result.stdout
    assert result.saved["photos"] == 6
    assert "broken.jpg" in result.stderr
    assert "no --checkpoint" in result.stderr


def test_an_int8_bundle_runs_with_and_without_its_fused_encoder(bench, photos, tmp_path):
    sweep = "--batch", 2, "--sample", 2, "--repeats", 1
    result = bench("throughput", fused_bundle(tmp_path / "int8"), "--photos", photos, *sweep)
    fused, plain = result.saved["rows"]
    assert (plain["engine"], plain["backend"].split()[0]) == ("gla-onnx-cpu", "onnxruntime-cpu")
    assert "encoder_parts_ms" not in plain
    if fused["backend"].startswith("fused-"):  # with AMX, ONNX Runtime may be the faster
        assert all(part in result.stdout for part in fused["encoder_parts_ms"])
        assert sum(fused["encoder_parts_ms"].values()) > 0


@dataclass
class Echo(Engine, Pipeline):
    """Captions a file with its name. It is unpickled in a worker, from this module."""

    calls_before_crash: int = 99
    backend = "echo"

    def open(self, batch):
        atexit.register(os._exit, 5)  # a crash on the way out must not cost a finished row
        return __import__("absent") if self.name == "absent" else self

    def caption(self, files):
        self.calls_before_crash -= 1
        if self.calls_before_crash < 0:
            os._exit(3)
        return [f"a {file.name}" for file in files]

    def profile(self, files):
        return {"stages_ms": {"encoder": 50}}


def test_an_engine_that_fails_or_crashes_costs_only_its_own_row():
    calls = {"crash": 2, "absent": 0, "gla": 99}
    engines = [Echo(name, "int8", Settings("cpu"), None, count) for name, count in calls.items()]
    timing = Throughput(photos=[Path("cat"), Path("dog")], sample=4, repeats=2)
    timing.expected, timing.encoder_operations, timing.int8_peak = ["a cat", "a cow"], 2e9, 100e9
    benchmark = Benchmark(facts={}, engines=engines, graphs=[], trial=timing.trial)
    benchmark.measure(prepared := [(engine, benchmark.prepare(engine, 4)) for engine in engines])
    crashed, absent, row = (row for _, row in prepared)
    assert row["share_of_peak"] == 0.4
    assert (row["same_captions"], row["compared"], row["same_words"]) == (1, 2, 0.75)
    assert crashed["reason"] == "its process ended (status 3)"
    assert absent["reason"].startswith("absent is not installed")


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
        (["--vocabulary", "words.txt"], 2, "--vocabulary needs --checkpoint"),
        (["--engine", "openvino"], 2, "no engine 'openvino'; it has gla:fp32"),
    ],
)
def test_bad_input_is_named(bench, photos, arguments, status, message):
    result = bench("throughput", BUNDLE, "--photos", photos, *arguments, status=status)
    assert message in result.stderr


def test_bundles_that_search_differently_or_repeat_are_refused(bench, photos, bundle_copy):
    reseal(bundle_copy, search_defaults={"beam_size": 2})
    for pair in ((TINY / "bundle-fp16", bundle_copy), (BUNDLE, BUNDLE)):
        result = bench("throughput", *pair, "--photos", photos, status=1)
        assert "the same search defaults and different precisions" in result.stderr


def test_baselines_are_cached_for_their_weights_and_search_and_another_model_is_refused(
    checkpoint, checkpoint_folder, bundle_copy, photos, tmp_path
):
    from gla.model.checkpoint import save_checkpoint

    def behind(folder, bundle=BUNDLE, **options):
        return reference_behind(bundle, folder, **options)[1]

    def keys(model):
        return [graph.key for graph in model.graphs([photos / "5.png"])]

    def kept(model):
        return [a == b for a, b in zip(keys(model), first, strict=True)]

    first = keys(behind(checkpoint_folder))
    assert kept(behind(checkpoint_folder, score_threshold=0.123)) == [False, True, True]
    model = behind(checkpoint_folder, reseal(bundle_copy, search_defaults={"prefix": "w7 w7"}))
    assert kept(model) == [True, True, False]
    assert model.caption(photos / "0.png").startswith("w7 w7 ")
    checkpoint.decoder.output.bias.data[5] += 100
    save_checkpoint(checkpoint, tmp_path / "other")
    assert kept(behind(tmp_path / "other")) == [True, False, False]
    with pytest.raises(GlaError, match=r"was not exported from .*another list of labels"):
        behind(checkpoint_folder, reseal(bundle_copy, labels=list("abcde")))


def test_a_library_that_is_not_libgla_is_named():
    with pytest.raises(GlaError, match=r"does not load as .*libgla"):
        Libgla(Path(library()._name), BUNDLE, Settings("cpu", batch_size=1))


@pytest.mark.slow
def test_the_onnx_baselines_are_prepared_once_and_run_the_bundles_search(
    bench, checkpoint_folder, bundle_copy, photos, tmp_path
):
    import onnx

    search = {"beam_size": 2, "no_repeat_ngram_size": 2, "prefix": "w3", "banned_words": ["w1"]}
    reseal(bundle_copy, search_defaults=search)
    command = "throughput", bundle_copy, "--photos", photos, "--checkpoint", checkpoint_folder
    command += "--batch", 3, "--sample", 6, "--repeats", 1, "--threads", 2
    command += tuple(f"--engine={e}" for e in ("torch-eager", "onnxruntime", "openvino", "gla"))
    prepared = bench(*command, "--prepare", json_file=None)
    assert not prepared.stdout
    assert sys.modules["openvino_telemetry"] is None

    result = bench(*command)
    assert "preparing" not in result.stderr
    assert result.saved["not_run"] == []
    assert search.items() <= result.saved["search"].items()
    *baselines, ours = rows = result.saved["rows"]
    assert len(baselines) == (7 if result.saved["hardware"]["threads"] == 2 else 5)
    assert {row["same_captions"] for row in rows if row["precision"] == "fp32"} == {6}
    int8 = [row for row in rows if row["precision"] == "int8"]
    assert all(row["share_of_peak"] > 0 for row in int8)
    assert ours["vs_fastest"] == min(row["median_ms"] for row in baselines) / ours["median_ms"]

    cache = tmp_path / "cache" / "benchmarks"
    (encoder,) = cache.glob("encoder-onnxruntime-int8*/*.onnx")
    assert {"MatMulInteger", "QuantizeLinear"} <= {n.op_type for n in onnx.load(encoder).graph.node}
    assert all("FakeQuantize" in xml.read_text() for xml in cache.glob("*-int8*/*.xml"))


@pytest.mark.slow
def test_a_state_dict_with_its_own_encoder_has_baselines_and_a_parity_report(
    bench, photos, tmp_path
):
    import torch

    from gla.export import export
    from tests.support.own_models import prefixed, seeded_stripes
    from tests.support.tiny import make_decoder

    decoder, vocabulary = make_decoder()
    model, words, bundle = tmp_path / "model.pt", tmp_path / "words.txt", tmp_path / "bundle"
    torch.save(decoder.state_dict() | prefixed("encoder.", seeded_stripes().state_dict()), model)
    words.write_text("\n".join(vocabulary.words))
    encoder = "tests.support.own_models:Stripes"
    export(model, bundle, vocabulary=words, encoder=encoder, photos=photos)

    given = bundle, "--photos", photos, "--checkpoint", model
    given += "--vocabulary", words, "--encoder", encoder
    bench("parity", *given, "--device", "cpu")
    engines = ["torch-eager", "onnxruntime", "openvino", "gla"]
    sweep = "--batch", 2, "--sample", 6, "--repeats", 1, "--precision", "fp32", "--threads", 1
    result = bench("throughput", *given, *sweep, *(f"--engine={name}" for name in engines))
    found = [(row["engine"], row["same_captions"]) for row in result.saved["rows"]]
    assert found == [(name, 6) for name in engines], result.stderr
