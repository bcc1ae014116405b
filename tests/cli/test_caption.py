import csv
import io
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import gla
from gla.cli.caption import main
from tests.support.pictures import encoded, picture, pictures
from tests.support.stored import BUNDLE, run_python

NAMES = ["photos/img_007.png", "photos/img_12.png"]


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, pixels in zip(NAMES, pictures(2), strict=True):
        Path(name).write_bytes(encoded(pixels))
    return gla.Captioner(BUNDLE, "cpu").caption(pictures(2))


def run(*arguments):
    common = ["--bundle", str(BUNDLE), "--device", "cpu"]
    return CliRunner().invoke(main, [*common, *arguments], catch_exceptions=False)


def test_text_goes_to_stdout_and_the_back_end_to_stderr(expected):
    result = run("photos")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        f"{n}\t{c.text}" for n, c in zip(NAMES, expected, strict=True)
    ]
    assert "decoder fused-" in result.stderr


def test_jsonl_has_one_object_for_each_input_in_order(expected):
    result = run(NAMES[1], "absent.jpg", NAMES[0], "--format", "jsonl")
    second, absent, first = map(json.loads, result.stdout.splitlines())
    score = pytest.approx(expected[0].score, abs=1e-4)
    assert first == {"path": NAMES[0], "caption": expected[0].text, "score": score}
    assert absent == {"path": "absent.jpg", "error": "absent.jpg: No such file or directory"}
    assert (second["path"], result.exit_code) == (NAMES[1], 1)


def test_coco_takes_ids_from_the_names(expected):
    assert run("photos", "--format", "coco", "-o", "out.json").stdout == ""
    assert json.loads(Path("out.json").read_text()) == [
        {"image_id": 7, "caption": expected[0].text},
        {"image_id": 12, "caption": expected[1].text},
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cat.png", "this has none"),
        ("x7.png", "both be COCO image 7"),
        ("COCO_val2014_000000000012.jpg", "both be COCO image 12"),
        ("cam2frame007.jpg", "both be COCO image 7"),
        ("03fa9c1be7d04a52.jpg", "has none or is a hash"),
        ("550E8400-E29B-41D4-A716-4466F5440000.jpg", "has none or is a hash"),
        ("shop_x7Kq2m19.jpg", "has none or is a hash"),
    ],
)
def test_coco_refuses_a_missing_or_repeated_id_before_it_starts(name, message):
    result = run("photos", name, "--format", "coco")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_awkward_names_stay_text(expected):
    name = '=SUM(1,2) "é"\n.png'
    Path(name).write_bytes(encoded(picture(0)))
    (row,) = csv.DictReader(io.StringIO(run(name, "--format", "csv").stdout))
    assert (row["path"], row["caption"]) == ("'" + name, expected[0].text)
    assert float(row["score"]) < 0
    assert run(name).stdout == f'=SUM(1,2) "é"\\n.png\t{expected[0].text}\n'


def test_names_in_any_encoding_come_out_as_they_are_under_the_c_locale():
    names = ["photos/写真.png".encode(), b"photos/caf\xe9.png"]
    for name in names:
        Path(os.fsdecode(name)).write_bytes(encoded(picture(0)))
    command = "from gla.cli.caption import main; main()"
    run_python(command, "photos", "--bundle", BUNDLE, "-o", "out.txt", LC_ALL="C")
    assert all(name + b"\t" in Path("out.txt").read_bytes() for name in names)


def test_an_existing_output_needs_force():
    run(NAMES[0], "-o", "out.txt")
    assert "--force" in run("photos", "-o", "out.txt").stderr
    assert Path("out.txt").read_text().count("\n") == 1
    assert run("photos", "-o", "out.txt", "--force").exit_code == 0


def test_the_back_end_flags_choose_the_back_ends():
    result = run("photos", "--encoder-backend", "cpu", "--decoder-backend", "onnx")
    assert (result.exit_code, "decoder onnx" in result.stderr) == (0, True)
    assert "do not go together" in run("photos", "--encoder-backend", "tensorrt").stderr


def test_the_help_lists_the_flags_under_headings():
    sections = dict(part.split(":\n", 1) for part in run("--help").stdout.split("\n\n")[3:])
    assert list(sections) == [
        "Input",
        "Output",
        "Model",
        "Beam search",
        "Hardware",
        "Other",
        "Examples",
    ]
    assert "--ban" in sections["Beam search"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["empty"], 1, "found no photo in empty"),
        (["photos", "--bundle", "photos"], 1, "manifest.json"),
        (["photos", "-o", "absent/out.txt"], 1, "absent/out.txt"),
        (["photos", "-o", "/dev/full"], 1, "No space left"),
        (["photos", "--beam", "17"], 2, "--beam"),
        (["photos", "--device", "tpu"], 2, "--device"),
    ],
)
def test_an_error_is_one_last_line(arguments, status, message):
    Path("empty").mkdir()
    result = run(*arguments)
    assert result.exit_code == status
    assert message in result.stderr.splitlines()[-1]
