"""gla-bench parity --libgla"""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from gla.cli.bench import main
from gla.parity import libgla, sample
from tests.support.pictures import encoded, pictures
from tests.support.stored import BUNDLE, DATA


@pytest.fixture
def parity(release, checkpoint_folder, tmp_path):
    """The command's result, and its report."""
    for picture, kind in zip(pictures(4), ("png", "jpeg", "webp", "bmp"), strict=True):
        (tmp_path / f"photo.{kind}").write_bytes(encoded(picture, kind))

    def run(bundle=BUNDLE):
        arguments = [bundle, "--checkpoint", checkpoint_folder, "--photos", tmp_path]
        arguments += ["--libgla", release / "libgla.so", "--json", tmp_path / "result.json"]
        result = CliRunner().invoke(main, ["parity", *map(str, arguments)], catch_exceptions=False)
        return result, json.loads((tmp_path / "result.json").read_text())

    return run


@pytest.mark.parametrize("bundle", [BUNDLE, DATA / "format-2" / "bundle-int8"])
def test_libgla_passes_from_file_to_caption(parity, bundle):
    result, report = parity(bundle)
    assert result.exit_code == 0, result.stderr
    assert "not run: libgla" not in result.stderr
    row = report["rows"][-1]
    assert (row["encoder"], row["photos"]) == ("libgla onnxruntime-cpu", 4)
    counts = {c["stage"]: c["count"] for c in report["checks"] if c["subject"] == row["encoder"]}
    assert counts["objects"] > 0
    assert counts["pixels"] == 3  # it does not read BMP


def test_two_loaders_that_disagree_fail_the_pixels_stage(parity, monkeypatch):
    load = sample.load_pixels
    monkeypatch.setattr(
        sample, "load_pixels", lambda *a: load(*a)._replace(square=load(*a).square[::-1])
    )
    assert "parity failed at the pixels stage" in parity()[0].stderr


@pytest.mark.parametrize(
    ("stage", "change"),
    [
        ("identity", lambda r: r._replace(words=[word.upper() for word in r.words])),
        ("objects", lambda r: r._replace(boxes=[box[::-1] for box in r.boxes])),
        ("tokens", lambda r: r._replace(beam=r.beam[:1])),
        ("tokens", lambda r: r._replace(beam=[replace(h, score=h.score / 2) for h in r.beam])),
    ],
)
def test_a_wrong_result_fails(parity, monkeypatch, stage, change):
    read = libgla._read_result
    monkeypatch.setattr(libgla, "_read_result", lambda *arguments: change(read(*arguments)))
    result, _ = parity()
    assert f"parity failed at the {stage} stage" in result.stderr
