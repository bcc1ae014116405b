import json
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from gla.benchmarks.quality import paper
from gla.benchmarks.quality.metrics import METRICS, Estimate
from gla.benchmarks.quality.paper_tables import BEAMS, paper_report
from gla.cli import bench, train
from gla.core.search import SearchOptions
from gla.model.beam_search import beam_search
from gla.model.checkpoint import CONFIG, WEIGHTS, load_checkpoint, load_encoder
from gla.training import variants
from gla.training.feature_cache import cached_features
from gla.training.presets import GLA, PRESETS
from tests.support.captions import coco, karpathy, quick_meteor, save_photos, saved  # noqa: F401
from tests.support.commands import check_line
from tests.support.stored import ROOT, TINY

SPLITS = [("train", "a red bus"), ("restval", "a cat"), ("test", "a bus"), ("test", "red cat")]


@pytest.fixture
def options(tmp_path):
    save_photos(tmp_path, 4)
    captions = saved(tmp_path / "captions.json", karpathy(SPLITS))
    return [
        *("--captions", captions, "--photos", tmp_path, "--hidden", 8, "--photo-passes", 6),
        *("--detector", TINY / "detector", "--scene", TINY / "scene", "--device", "cpu"),
        *("--image-size", 48, "--scene-size", 32),
    ]


def run(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_meteor")
def test_one_command_trains_every_preset_and_prints_the_tables(options, tmp_path, monkeypatch):
    out, report = tmp_path / "out", tmp_path / "report.json"
    ran = run(bench.main, "paper", *options, "-o", out, "--json", report)
    assert ran.exit_code == 0, ran.stderr
    titles = [table.split("  ")[0] for table in ran.stdout.split("\n\n")]
    assert titles == ["Table 1", "Table 2", "Table 3", "CIDEr of"]
    result = json.loads(report.read_text())
    assert (result["training_photos"], result["test_photos"]) == (2, 2)
    assert [(row["variant"], row["beam"], tuple(row["scores"])) for row in result["rows"]] == [
        (preset.name, beam, METRICS) for preset in PRESETS for beam in (1, 3)
    ]
    weights = {preset.name: (out / preset.name / WEIGHTS).read_bytes() for preset in PRESETS}
    assert len(set(weights.values())) == len(PRESETS)

    model = load_checkpoint(out / "LocAtt")
    files = [tmp_path / "2.png", tmp_path / "3.png"]
    features, mask = cached_features(load_encoder(model.encoder_config), files, "cpu")
    for beam in BEAMS:
        found = beam_search(
            model.decoder, model.vocabulary, features.float(), mask, SearchOptions(beam)
        )
        assert json.loads((out / f"LocAtt.beam{beam}.json").read_text()) == [
            {"image_id": i, "caption": " ".join(model.vocabulary.words[t] for t in best.tokens)}
            for i, (best, *_) in zip((102, 103), found, strict=True)
        ]

    for name in (GLA.name, "GloFeat"):
        run(train.main, *options, "--preset", name, "-o", tmp_path / name)
        for file in (WEIGHTS, CONFIG):
            assert (tmp_path / name / file).read_bytes() == (out / name / file).read_bytes()

    ran = run(bench.main, "paper", *options, "-o", out, "--seed", 1)
    assert "from a run that differs in seed" in ran.stderr
    shutil.rmtree(out / "GloLocAtt")
    monkeypatch.setattr(paper, "score", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(bench.main, "paper", *options, "-o", out)
    assert (out / "GloLocAtt" / WEIGHTS).read_bytes() == weights["GloLocAtt"]
    monkeypatch.setattr(variants, "fit", lambda *_: pytest.fail("trained again"))
    with pytest.raises(ZeroDivisionError):
        run(bench.main, "paper", *options, "-o", out)


def test_what_would_spoil_the_tables_is_refused_before_training(options, tmp_path, monkeypatch):
    assert "holds other files" in run(bench.main, "paper", *options, "-o", tmp_path).stderr
    out = tmp_path / "out"
    assert "read objects" in run(bench.main, "paper", *options, "-o", out, "--objects", 0).stderr
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert "needs Java" in run(bench.main, "paper", *options, "-o", out).stderr
    saved(tmp_path / "captions.json", coco(["a bus", "a cat"]))
    assert "would be trained on" in run(bench.main, "paper", *options, "-o", out).stderr
    assert not out.exists()


def test_each_finding_is_judged_by_its_paired_interval():
    noise = np.random.default_rng(0).normal(size=(6, 1000, 7))
    ciders = dict(zip((p.name for p in PRESETS), (50, 60, 70, 70.5, 60, 70), strict=True))
    scored = {
        (name, beam): [Estimate(np.full(7, cider + 0.0), cider + spread)]
        for (name, cider), spread in zip(ciders.items(), noise, strict=True)
        for beam in BEAMS
    }
    report = paper_report({"val": scored}, {})
    assert report.headline.endswith("alone, holds: they change CIDEr by +20.0.")
    greedy = [row for row in report.result["differences"] if row["search"] == "greedy"]
    assert [(row["published"]["CIDEr"], row["verdict"]) for row in greedy] == [
        (3.3, "is reversed"),
        (8.8, "holds"),
        (12.1, "holds"),
        (1.6, "is not resolved"),
        (1.9, "is reversed"),
        (2.0, "holds"),
    ]
    assert " ".join(report.tables[2].text().split()).endswith("72.5 55.6 41.7 31.2 24.9 53.3 96.4")


def test_seeds_that_disagree_widen_the_interval_of_their_mean():
    def main_finding(ciders):
        seeds = [Estimate(np.full(7, cider), np.full((1000, 7), cider)) for cider in ciders]
        plain = [Estimate(np.full(7, 50.0), np.full((1000, 7), 50.0))]
        scored = {
            (preset.name, beam): seeds if preset.name == "GloLocAtt" else plain
            for preset in PRESETS
            for beam in BEAMS
        }
        row = paper_report({"val": scored}, {}).result["differences"][2]
        return row["differences"]["CIDEr"], row["verdict"]

    assert main_finding([51.0, 52.0, 53.0]) == (2, "holds")
    assert main_finding([44.0, 52.0, 60.0]) == (2, "is not resolved")


def test_make_paper_runs_what_is_left_with_options_that_exist(tmp_path):
    def planned():
        make = [
            "make",
            "--dry-run",
            "paper",
            f"PAPER_OUT={tmp_path}",
            "PAPER_ENVIRONMENT=",
            "BIN=.",
        ]
        text = subprocess.check_output(make, cwd=ROOT, text=True).replace("\\\n", " ")
        return [shlex.split(line[2:]) for line in text.splitlines() if line.startswith("./gla-")]

    assert [words[0] for words in planned()] == ["gla-train", "gla-bench", *["gla-export"] * 8]
    for words in planned():
        check_line(words)
    for name in ("detector.safetensors", "tables.json", "bundle-fp32", "bundle-fp16"):
        (tmp_path / name).touch()
    (_, checkpoint, _, precision, *_), *others = planned()
    assert [words[1] for words in others] == [f"{tmp_path}/variants/{p.name}" for p in PRESETS[:-1]]
    assert (checkpoint, precision) == (f"{tmp_path}/variants/{GLA.name}", "int8")
