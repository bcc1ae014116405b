"""A file that the user names is replaced only with --force, and never a photo or an input."""

import errno
import os
from pathlib import Path

import pytest

from gla.jobs import parquet
from gla.jobs.formats import FORMATS
from tests.support.captioning import caption, start_caption
from tests.support.stored import finish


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
    ],
)
def test_no_input_and_no_photo_is_overwritten(names, bundle_copy, flag, inputs, output):
    Path("soft").symlink_to(names[0])
    Path("hard").hardlink_to(names[0])
    Path("list").write_text(names[0])
    Path("empty").touch()
    before = contents()
    result = caption(*inputs.split(), *flag.format(output).split())
    assert (result.exit_code, contents()) == (1, before)
    assert "overwrit" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("flag", ["-o", "--explain"])
def test_any_other_file_is_replaced_with_force_alone_unless_it_is_read_only(names, flag):
    (file := Path("mine")).write_text("precious\n")
    assert "mine already exists; pass" in caption(names[0], flag, file).stderr
    file.chmod(0o444)
    assert "mine is read-only" in caption(names[0], flag, file, "--force").stderr
    assert file.read_text() == "precious\n"
    file.chmod(0o640)
    assert caption(names[0], flag, file, "--force").exit_code == 0
    assert ("0000.png" in file.read_text(), file.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "text",
    [
        "precious",
        "one\ntwo\n",
        "photos/0000.png\tour cat\n",
        "a,b\n",
        '{"path": "a", "caption": "b"}',
    ],
)
def test_the_job_file_does_not_vouch_for_a_file_that_took_its_outputs_place(names, name, text):
    options = (names[0], "-o", "out", "--format", name, "--max-length", 2)
    caption(*options)
    Path("out").write_text(text)
    result = caption(*options, "--resume")
    assert ("cannot resume out" in result.stderr, Path("out").read_text()) == (True, text)


@pytest.mark.parametrize("name", ["out.json", "out.parquet"])
def test_a_mounted_file_is_resumed_in_place(names, name, monkeypatch):
    def busy(source, target, replace=os.replace):
        if Path(target).name == name:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        replace(source, target)

    caption(*names[:3], "-o", f"whole-{name}", "--batch-size", 1)
    Path(name).touch()
    inode = os.stat(name).st_ino
    monkeypatch.setattr(os, "replace", busy)  # as for any mount point
    assert caption(names[1], "-o", name, "--batch-size", 1).exit_code == 0
    assert caption(*names[:3], "-o", name, "--batch-size", 1, "--resume").exit_code == 0
    assert Path(name).read_bytes() == Path(f"whole-{name}").read_bytes()
    assert os.stat(name).st_ino == inode


def test_dev_stdout_is_stdout_even_when_that_is_a_file(names):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        finish(start_caption(names[0], "-o", "/dev/stdout", stdout=log))
        assert caption(names[0], "-o", f"/dev/fd/{log.fileno()}").exit_code == 0
    assert Path("log").read_text() == "earlier\n" + caption(names[0]).stdout * 2
    assert sorted(os.listdir()) == ["log", "photos"]


def test_a_users_file_with_the_journals_name_is_left_alone(names):
    Path("out.parquet.partial").write_text("precious")
    assert caption("photos", "-o", "out.parquet", "--force").exit_code == 1
    assert Path("out.parquet.partial").read_text() == "precious"


def test_a_file_saved_under_the_outputs_name_during_the_job_is_kept_with_the_rows(names):
    def saving(*arguments, pack=parquet.pack):
        Path("out.parquet").write_text("precious")
        pack(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "pack", saving)
        assert "move it; --resume continues" in caption("photos", "-o", "out.parquet").stderr
    assert "move it" in caption("photos", "-o", "out.parquet", "--resume").stderr
    assert Path("out.parquet").rename("moved").read_text() == "precious"
    assert "6 done earlier" in caption("photos", "-o", "out.parquet", "--resume").stderr
