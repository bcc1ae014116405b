"""gla-caption overwrites only its own results, and none of its inputs."""

import os
from pathlib import Path

import pytest

from gla.jobs import parquet
from gla.jobs.formats import FORMATS
from tests.support.captioning import caption


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("flag", ["-o {} --force", "-o {} --resume", "--explain {} --force"])
@pytest.mark.parametrize(
    ("inputs", "output"),
    [
        ("photos/0000.png photos/0001.png", "photos/0000.png"),
        ("photos", "photos/0001.png"),
        ("photos", "soft"),
        ("photos", "hard"),
        ("--files-from list", "list"),
        ("--files-from list", "photos/0000.png"),
        ("photos --files-from empty", "empty"),
        ("photos --bundle bundle", "bundle/manifest.json"),
        ("photos", "table.tsv"),
        ("photos", "page.html"),
    ],
)
def test_no_input_and_no_file_of_the_users_is_overwritten(names, bundle_copy, flag, inputs, output):
    Path("soft").symlink_to(names[0])
    Path("hard").hardlink_to(names[0])
    Path("list").write_text(names[0])
    Path("empty").touch()
    Path("table.tsv").write_text("cat.jpg\tour cat\n")
    Path("page.html").write_text("<!doctype html><title>Holidays</title>")
    before = contents()
    result = caption(*inputs.split(), *flag.format(output).split())
    assert (result.exit_code, contents()) == (1, before)
    assert "overwrit" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("flag", ["--force", "--resume"])
def test_a_file_that_took_the_place_of_an_output_is_the_users(names, flag):
    caption(names[0], "-o", "out")
    Path("out").write_text("precious\n")
    assert "never overwritten" in caption("photos", "-o", "out", flag).stderr
    assert Path("out").read_text() == "precious\n"


def test_a_users_file_with_the_journals_name_is_left_alone(names):
    Path("out.parquet.partial").write_text("precious")
    assert caption("photos", "-o", "out.parquet", "--force").exit_code == 1
    assert Path("out.parquet.partial").read_text() == "precious"


def test_a_file_saved_under_the_outputs_name_during_the_job_is_kept_with_the_rows(names):
    def saving(record_of=parquet.record_of):
        return lambda *row: Path("out.parquet").write_text("precious") and record_of(*row)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "record_of", saving())
        assert "move it; --resume continues" in caption("photos", "-o", "out.parquet").stderr
    assert Path("out.parquet").rename("moved").read_text() == "precious"
    assert "6 done earlier" in caption("photos", "-o", "out.parquet", "--resume").stderr


@pytest.mark.parametrize("name", FORMATS)
def test_force_replaces_results_of_any_format_and_a_page(names, name):
    Path("out").touch()
    options = ("-o", "out", "--explain", "page", "--force")
    assert caption("photos", *options, "--format", name).exit_code == 0
    if name not in ("text", "parquet"):
        os.remove(".out.job")
    assert caption(names[0], *options).exit_code == 0
    assert Path("out").read_text() == caption(names[0]).stdout
