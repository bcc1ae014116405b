"""Which files may be replaced, and that replacing one loses nothing."""

import contextlib
import os
import pwd
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gla.bundle.manifest import ALL_FILES
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.core import outputs
from gla.core.files import cache_folder
from gla.core.outputs import (
    check_output_file,
    check_target,
    refuse_inputs,
    replacing,
    staged_folder,
    write_atomically,
)
from gla.errors import BundleError, GlaError
from tests.support.stored import BUNDLE, TINY, start_python


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(folder, **texts):
    Path(folder).mkdir(exist_ok=True)
    for name, text in texts.items():
        Path(folder, f"{name}.json").write_text(text)


def texts_in(folder):
    return {file.stem: file.read_text() for file in Path(folder).iterdir()}


def test_a_file_saved_during_the_work_stays_beside_the_result():
    with staged_folder(Path("out")) as staging:
        save(staging, config="new")
        save("out", notes="mine")
    assert (texts_in("out"), os.listdir()) == ({"config": "new", "notes": "mine"}, ["out"])


@pytest.mark.parametrize("notes", [{}, {"notes": "mine"}])
@pytest.mark.parametrize("earlier", [BUNDLE, TINY / "checkpoint"])
def test_all_of_an_earlier_result_is_replaced_and_nothing_else(earlier, notes):
    shutil.copytree(earlier, "out")
    with staged_folder(Path("out"), contents=os.listdir(earlier)) as staging:
        save(staging, vocabulary="new")
        save("out", **notes)
    assert (texts_in("out"), os.listdir()) == ({"vocabulary": "new"} | notes, ["out"])


@pytest.mark.parametrize("obstacle", ["out", "out/config.json", "out/config.json/notes"])
def test_a_result_that_has_lost_its_place_is_kept(obstacle):
    def work():
        with staged_folder(Path("out"), force=obstacle != "out/config.json") as staging:
            save(staging, config="new")
            Path(obstacle).parent.mkdir(parents=True, exist_ok=True)
            Path(obstacle).write_text("mine")

    with pytest.raises(GlaError, match="the result is in") as refusal:
        work()
    assert Path(obstacle).read_text() == "mine"
    assert texts_in(str(refusal.value).split()[-1]) == {"config": "new"}


def test_the_working_folder_stays_when_it_is_the_output():
    before = os.stat(".")
    with staged_folder(Path()) as staging:
        save(staging, config="new")
    assert os.path.samestat(before, os.stat(os.getcwd()))
    assert texts_in(".") == {"config": "new"}


def test_no_reader_accepts_a_half_replaced_bundle(monkeypatch):
    shutil.copytree(BUNDLE, "out")
    old, seen, put = open_bundle("out").manifest, [], outputs.put_in_place

    def put_and_read(new, path):
        put(new, path)
        with contextlib.suppress(BundleError):
            open_bundle("out")
            seen.append({file.name: file.read_bytes() for file in Path("out").glob("[de]*")})

    with staged_folder(Path("out"), contents=ALL_FILES) as staging:
        shutil.copytree(BUNDLE, staging, dirs_exist_ok=True)
        for graph in staging.glob("*.onnx"):
            graph.write_bytes(b"new")
        seal(staging, old)
        new = {file.name: file.read_bytes() for file in staging.glob("[de]*")}
        monkeypatch.setattr(outputs, "put_in_place", put_and_read)
    assert seen
    assert all(files == new for files in seen)


@pytest.mark.parametrize("exists", [False, True])
def test_a_dead_runs_folder_is_removed_and_a_running_ones_is_not(exists):
    code = """
        import pathlib, time, gla.core.outputs
        with gla.core.outputs.staged_folder(pathlib.Path("out[1]")) as staging:
            print(staging, flush=True)
            time.sleep(600)"""
    if exists:
        os.mkdir("out[1]")
    with start_python(code) as running:
        try:
            theirs = Path(running.stdout.readline().strip())
            with staged_folder(Path("out[1]")):
                assert theirs.is_dir()
        finally:
            running.kill()
    with staged_folder(Path("out[1]")):
        assert not theirs.exists()
    assert list(Path().rglob("*")) == [Path("out[1]")]


@pytest.mark.parametrize("parent", ["rw", "ro"])
def test_a_mount_point_can_be_written(parent):
    """As with docker run -v, where the container's own folders may be read-only."""
    code = """
        from pathlib import Path
        from gla.core.outputs import staged_folder, write_atomically
        with staged_folder(Path("box/folder"), contents=["config.json", "stale.json"]) as staging:
            (staging / "config.json").write_text("new")
        write_atomically(Path("box/file.json"), b"new")"""
    save("volume", config="old", stale="old", file="old and longer")
    save("box", file="")
    os.mkdir("box/folder")
    mounts = (
        f"mount --bind box box && mount -o remount,bind,{parent} box && "
        'mount --bind volume box/folder && mount --bind volume/file.json box/file.json && "$@"'
    )
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed here")
    python = [sys.executable, "-c", textwrap.dedent(code)]
    subprocess.run(["unshare", "-rm", "sh", "-c", mounts, "sh", *python], check=True)
    assert texts_in("volume") == {"config": "new", "file": "new"}
    assert sorted(os.listdir("box")) == ["file.json", "folder"]


def test_only_glas_names_in_a_folder_need_force():
    check = {"kind": "checkpoint", "contents": ["config.json"]}
    save("out", notes="mine")
    check_target(Path("out"), force=False, **check)
    save("out", config="{}")
    check_target(Path("out"), force=True, **check)
    with pytest.raises(GlaError, match=r"config\.json already exists; pass --force"):
        check_target(Path("out"), force=False, **check)
    with pytest.raises(GlaError, match=r"notes\.json is a file"):
        check_target(Path("out/notes.json/more"), force=True, **check)


@pytest.mark.parametrize("given", ["in/words.json", "soft/words.json", "hard"])
@pytest.mark.parametrize("output", ["in", "in/words.json", "soft", "hard", "in/../in"])
def test_an_input_is_refused_under_any_name(output, given):
    save("in", words="[]", other="[]")
    Path("soft").symlink_to("in")
    Path("hard").hardlink_to("in/words.json")
    refuse_inputs(
        Path(output), [None, ["a", "list"], "absent", ".", "in/other.json"], ["words.json"]
    )
    with pytest.raises(GlaError, match=f"would overwrite an input, {given}"):
        refuse_inputs(Path(output), [given], ["words.json"])


def test_a_folder_that_is_an_input_is_refused_only_if_a_file_in_it_would_be_replaced():
    save("in", words="[]")
    refuse_inputs(Path("in"), ["in"], ["config.json"])
    with pytest.raises(GlaError, match="would overwrite an input"):
        refuse_inputs(Path("in"), ["in"], ["words.json"])


def test_a_named_file_needs_force_unless_it_holds_nothing():
    save(".", empty="", other="mine")
    with open("other.json") as redirected:
        for name in ("empty.json", "absent.json", "/dev/null", f"/dev/fd/{redirected.fileno()}"):
            check_output_file(Path(name), force=False)
    check_output_file(Path("other.json"), force=True)
    Path("chart.svg").write_text("<svg/>")
    check_output_file(Path("chart.svg"), force=True)
    with pytest.raises(GlaError, match="pass --force"):
        check_output_file(Path("other.json"), force=False)


@pytest.mark.parametrize(
    ("name", "start"), [("a", b"\xff\xd8\xff"), ("raw", b"FUJIFILMCCD"), ("damaged.jpg", b"\0")]
)
def test_force_never_replaces_a_photo(name, start):
    Path(name).write_bytes(start)
    with pytest.raises(GlaError, match="is a photo"):
        check_output_file(Path(name), force=True)


def test_a_replaced_file_keeps_its_owner_mode_attributes_and_link():
    (file := Path("file")).write_text("old")
    Path("link").symlink_to(file)
    owner = (1234, 1234) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)
    file.chmod(0o640)
    os.setxattr(file, "user.tag", b"red")
    os.utime(file, (0, 0))
    write_atomically(Path("link"), b"new")
    status = file.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (*owner, 0o640)
    assert (file.read_text(), os.getxattr(file, "user.tag")) == ("new", b"red")
    assert status.st_mtime > 0


def test_a_read_only_file_is_left_alone():
    save(".", mine="old")
    Path("mine.json").chmod(0o444)
    with pytest.raises(GlaError, match="is read-only"):
        check_output_file(Path("mine.json"), force=True)
    with pytest.raises(PermissionError, match="read-only"):
        write_atomically(Path("mine.json"), b"new")
    assert texts_in(".") == {"mine": "old"}


def test_the_next_writer_takes_over_what_a_kill_left():
    code = """
        import os, pathlib, gla.core.outputs
        with gla.core.outputs.replacing(pathlib.Path("mine.json")) as file:
            file.write(b"half of a long text")
            file.flush()
            os.kill(os.getpid(), 9)"""
    save(".", mine="old")
    with start_python(code):
        pass
    assert (len(os.listdir()), Path("mine.json").read_text()) == (2, "old")
    write_atomically(Path("mine.json"), b"new")
    assert texts_in(".") == {"mine": "new"}


def test_writers_of_one_file_take_turns():
    def count(_):
        with replacing(path := Path("count.json")) as file:
            file.write(b"%d" % (int(path.read_text()) + 1))

    save(".", count="0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(40)))
    assert texts_in(".") == {"count": "40"}


def test_a_finished_file_is_kept_if_it_cannot_be_put_in_place():
    def work():
        with replacing(Path("out")) as file:
            file.write(b"hours of work")
            os.mkdir("out")

    with pytest.raises(OSError, match="the result is in"):
        work()
    assert [file.read_text() for file in Path().glob("out.finished-*")] == ["hours of work"]


def test_a_file_with_the_longest_name_can_be_written():
    write_atomically(Path("x" * 255), b"data")
    assert os.listdir() == ["x" * 255]


def test_a_user_with_no_home_is_told_what_to_set(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "GLA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(GlaError, match=r"set GLA_CACHE_DIR .* name a bundle"):
        cache_folder()
