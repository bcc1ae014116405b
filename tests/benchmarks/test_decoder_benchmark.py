import json
import sys
from functools import partial

import pytest

from gla.benchmarks.speed import decoder, roofline, timing
from gla.benchmarks.speed.decoder import OPTIONS
from gla.benchmarks.speed.engines import on_inductor
from gla.benchmarks.speed.engines.base import Engine
from gla.export.fold import shape_of
from gla.kernels.cpu.decoder import FusedCpuDecoder
from gla.model.decoder import PAPER_SHAPE, DecoderConfig
from gla.runtime.settings import Settings
from tests.support.stored import BUNDLE

QUICK = ("decoder", "--repeats", 1, "--engine", "torch-eager", "--engine", "gla")


@pytest.fixture(autouse=True)
def small_work(monkeypatch):
    monkeypatch.setattr(decoder, "PAPER_SHAPE", DecoderConfig(50, 16, 8, 8, 8, 8))
    monkeypatch.setitem(roofline._BYTES_A_TRY, "cpu", 1 << 20)
    monkeypatch.setitem(roofline._PRODUCT_SIZE, "cpu", 64)
    monkeypatch.setattr(timing, "sleep", lambda seconds: None)


def test_the_rows_cover_each_engine_and_batch_and_carry_their_agreement(bench):
    result = bench(*QUICK)
    rows = result.saved["rows"]
    engines = [("torch-eager", "fp32"), *(("gla-fused", p) for p in ("fp32", "fp16", "int8"))]
    assert [(r["engine"], r["precision"], r["batch"]) for r in rows] == [
        (*engine, batch) for batch in (1, 8, 32) for engine in engines
    ]
    assert all(row["median_ms"] > 0 and row["compared"] == row["batch"] for row in rows)
    assert all(row["same_captions"] == row["batch"] for row in rows if row["precision"] != "int8")
    assert rows[-1]["same_captions"] > 16  # of 32, in int8, whose rounding breaks near-ties
    assert rows[1]["backend"].startswith("fused-")
    assert len(result.stdout.split("\n\n")[0].splitlines()) == 1 + len(rows)
    assert "the weights are random" in result.stderr

    eager, fused, _, int8 = rows[:4]
    assert fused["speedup"] == fused["vs_fastest"] == eager["median_ms"] / fused["median_ms"]
    assert fused["times_floor"] == fused["median_ms"] / fused["floor_ms"]
    assert int8["fastest_baseline"] == "torch-eager fp32"
    assert {"min_ms", "max_ms"} <= fused.keys()
    assert {"command", "hardware", "versions", "shape", "search"} <= result.saved.keys()


def test_a_wrong_kernel_shows_in_its_row(bench, monkeypatch):
    search = FusedCpuDecoder.search
    monkeypatch.setattr(FusedCpuDecoder, "search", lambda s, f, *rest: search(s, -9 * f, *rest))
    _, fused = bench(*QUICK, "--batch", 8, "--precision", "fp32").saved["rows"]
    assert fused["same_captions"] < 8
    assert fused["same_words"] < 1


def test_a_baseline_that_cannot_run_is_reported_with_its_reason(bench, monkeypatch, tmp_path):
    def no_compiler(*arguments):
        raise RuntimeError("no working C++\ncompiler")

    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(on_inductor, "_compile", no_compiler)
    others = "--engine", "openvino:int8", "--engine", "torch-compile", "--batch", 1, "--batch", 2
    result = bench(*QUICK, *others, "--html", tmp_path / "page.html")
    assert len(result.saved["not_run"]) == 4
    assert {row["engine"] for row in result.saved["rows"]} == {"torch-eager", "gla-fused"}
    for text in (result.stderr, (tmp_path / "page.html").read_text()):
        assert "openvino int8 at batch 1, 2: openvino is not installed; install gla with" in text
        assert "torch-compile fp32 at batch 1, 2: RuntimeError: no working C++ compiler" in text
    assert not list((tmp_path / "cache").glob("*/*")), "a failed build must leave nothing"
    assert "openvino" in bench(*QUICK, *others, "--prepare", status=1, json_file=None).stderr


def test_gla_failing_fails_the_command_and_keeps_the_other_rows(bench, monkeypatch):
    monkeypatch.setattr(FusedCpuDecoder, "search", lambda *arguments: 1 / 0)
    result = bench(*QUICK, "--batch", 1, status=1)
    assert "gla-fused fp32 did not run: ZeroDivisionError" in result.stderr
    assert [row["engine"] for row in result.saved["rows"]] == ["torch-eager"]


@pytest.mark.parametrize(
    ("factor", "batch", "status", "message"),
    [
        (1e6, 1, 0, "held"),
        (1e-6, 1, 1, "regression: 1 of 1 ratios fell more than 10%"),
        (1e-6, 2, 1, "measured none of the ratios"),
    ],
)
def test_compare_exits_1_on_a_regression(bench, tmp_path, factor, batch, status, message):
    old = bench(*QUICK, "--batch", 1, "--precision", "fp32").saved
    old["rows"][1]["median_ms"] *= factor
    (tmp_path / "old.json").write_text(json.dumps(old))
    result = bench(*QUICK, "--batch", batch, "--compare", tmp_path / "old.json", status=status)
    assert message in result.output
    assert len(result.saved["comparison"]) == 1


def test_a_bundle_lends_its_shape(bench):
    shape = bench(*QUICK, "--batch", 1, "--bundle", BUNDLE).saved["shape"]
    assert (shape["words"], shape["feature_width"], shape["hidden_width"]) == (43, 59, 21)


def test_a_result_of_other_work_is_refused_before_any_timing(bench, tmp_path, monkeypatch):
    bench(*QUICK, "--batch", 1, json_file=tmp_path / "old.json")
    monkeypatch.setattr(decoder, "PAPER_SHAPE", DecoderConfig(51, 16, 8, 8, 8, 8))
    result = bench(*QUICK, "--compare", tmp_path / "old.json", status=1)
    assert "measured other work: its shape" in result.stderr
    assert not result.stdout


def test_a_file_is_replaced_only_with_force_and_never_if_it_is_an_input(bench, tmp_path):
    result = tmp_path / "result.json"
    run = partial(bench, *QUICK, "--batch", 1, "--precision", "fp32", json_file=None)
    result.write_text("notes")
    for flag in ("--json", "--html"):
        assert "pass --force" in run(flag, result, status=1).stderr
        assert "no writable folder no/such" in run(flag, "no/such/file", status=1).stderr
    assert result.read_text() == "notes"
    run("--json", result, "--force")
    onto_input = run("--json", result, "--compare", result, "--force", status=1)
    assert "overwrite an input" in onto_input.stderr
    new = tmp_path / "new"
    assert "the same file" in run("--json", new, "--html", new, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--engine", "onxx"], "no engine 'onxx'; it has torch-eager:fp32"),
        (["--engine", "openvino", "--precision", "fp16"], "nothing to run"),
        (["--device", "auto"], "names its device"),
        (["--prepare"], "no result to write"),
    ],
)
def test_wrong_usage(bench, arguments, message):
    assert message in bench("decoder", *arguments, status=2).stderr


def test_the_roofline_is_the_longer_of_reading_and_multiplying():
    shape = shape_of(PAPER_SHAPE, 11)
    once, each_step = 2000 * 4096 + 4000 * 1000, 23_000_000
    assert roofline.weights_of(shape) == (once, each_step)

    small = roofline.roofline_of(shape, "int8", 1, OPTIONS, 1e10, 1e15)
    assert small["floor_bound"] == "memory"
    assert small["floor_ms"] == pytest.approx(16 * 2.3 + once / 1e7)

    large = roofline.roofline_of(shape, "fp16", 32, OPTIONS, 1e10, 1e11)
    assert large["floor_bound"] == "arithmetic"
    assert large["floor_ms"] == pytest.approx(2 * 32 * (11 * once + 46 * each_step) / 1e8)


def test_engines_take_turns_and_the_median_is_reported():
    turns = []

    def trial(engine, batch):
        for _ in range(2):
            turns.append(engine.name)
            yield timing.timing_of([1, 9, 2])

    engines = [Engine(name, "fp32", Settings("cpu"), None) for name in "ab"]
    benchmark = timing.Benchmark(facts={}, engines=engines, graphs=[], trial=trial)
    benchmark.measure(prepared := [(engine, benchmark.prepare(engine, 1)) for engine in engines])
    assert turns == list("abab")
    assert [prepared[0][1][f"{name}_ms"] for name in ("median", "min", "max")] == [2, 1, 9]


@pytest.mark.slow
def test_the_compiled_decoder_agrees(bench):
    arguments = "--batch", 2, "--repeats", 1, "--engine", "torch-compile"
    (row,) = bench("decoder", *arguments).saved["rows"]
    assert row["same_captions"] == 2


def test_scatter_makes_a_run_unstable_and_one_slow_turn_does_not():
    assert timing.timing_of([80, 90, 100, 110, 120])["unstable"]
    assert not timing.timing_of([99, 100, 100, 101, 500])["unstable"]
    assert timing.timing_of([1, 9])["spread"] is None
