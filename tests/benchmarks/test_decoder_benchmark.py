import json

from click.testing import CliRunner

from gla.benchmarks import timing
from gla.cli.bench import main
from gla.model import decoder
from gla.model.decoder import DecoderConfig


def test_the_rows_cover_each_engine_and_batch_and_carry_their_agreement(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "PAPER_SHAPE", DecoderConfig(50, 16, 8, 8, 8, 8))
    arguments = ["decoder", "--repeats", "1", "--json", str(tmp_path / "rows.json")]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    engines = [("torch-eager", "fp32"), ("gla-fused", "fp32"), ("gla-fused", "fp16")]
    assert [(r["engine"], r["precision"], r["batch"]) for r in rows] == [
        (*engine, batch) for batch in (1, 8, 32) for engine in engines
    ]
    assert all(row["median_ms"] > 0 for row in rows)
    assert all(row["same_captions"] + row.get("near_ties", 0) == row["batch"] for row in rows)
    assert len(result.stdout.splitlines()) == 1 + len(rows)


def test_engines_take_turns_and_the_median_is_reported(monkeypatch):
    clock = iter([0, 1, 0, 5, 0, 9, 0, 6, 0, 2, 0, 7])
    monkeypatch.setattr(timing, "perf_counter", lambda: next(clock))
    first, second = timing.time_in_turns([list, list], 3, 0)
    assert (first, second) == (
        timing.Timing(2000, 1000, 9000, 3),
        timing.Timing(6000, 5000, 7000, 3),
    )
