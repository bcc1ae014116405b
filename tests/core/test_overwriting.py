"""Nothing is deleted or overwritten that gla did not write, or that it was given to read."""

import os
import pwd
import shutil
from pathlib import Path

import pytest

from gla.core.files import (
    cache_folder,
    check_own_file,
    check_target,
    refuse_inputs,
    staged_folder,
    write_atomically,
)
from gla.errors import GlaError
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


@pytest.mark.parametrize("obstacle", ["a user's config", "a file", "another run's checkpoint"])
def test_a_result_that_has_lost_its_place_is_kept_beside_it(obstacle):
    config = (TINY / "checkpoint/config.json").read_text() if "run" in obstacle else "{}"
    theirs = Path("out" if obstacle == "a file" else "out/config.json")

    def work():
        with staged_folder(Path("out"), force="run" not in obstacle) as staging:
            save(staging, config="new")
            theirs.parent.mkdir(exist_ok=True)
            theirs.write_text(config)

    with pytest.raises(GlaError, match="the result is in") as refusal:
        work()
    assert theirs.read_text() == config
    assert texts_in(str(refusal.value).split()[-1]) == {"config": "new"}


def test_a_dead_runs_folder_is_removed_and_a_running_ones_is_not():
    code = """
        import pathlib, time, gla.core.files
        with gla.core.files.staged_folder(pathlib.Path("out[1]")) as staging:
            print(staging.name, flush=True)
            time.sleep(600)"""
    os.mkdir(".out[1].partial-notes")
    with start_python(code) as running:
        try:
            theirs = Path(running.stdout.readline().strip())
            with staged_folder(Path("out[1]")):
                assert theirs.is_dir()
        finally:
            running.kill()
    with staged_folder(Path("out[1]")):
        assert not theirs.exists()
    assert sorted(os.listdir()) == [".out[1].partial-notes", "out[1]"]


def test_force_replaces_no_folder_whose_files_only_have_a_checkpoints_names():
    check = {"force": True, "kind": "checkpoint", "contents": os.listdir(TINY / "checkpoint")}
    check_target(TINY / "checkpoint", **check)
    save("out", config='{"hidden": 512}', vocabulary="[]")
    with pytest.raises(GlaError, match=r"holds config\.json, so it is not a checkpoint"):
        check_target(Path("out"), **check)


@pytest.mark.parametrize("output", ["in", "in/words.json", "soft", "hard", "in/../in"])
def test_an_input_is_refused_under_any_name(output):
    save("in", words="[]", other="[]")
    Path("soft").symlink_to("in")
    Path("hard").hardlink_to("in/words.json")
    refuse_inputs(Path(output), [None, ["a", "list"], "absent", "."])
    refuse_inputs(Path("in/other.json"), ["in/words.json", "in"])
    with pytest.raises(GlaError, match=r"would overwrite an input, in/words\.json"):
        refuse_inputs(Path(output), ["in/words.json"])


def test_only_an_empty_file_or_one_of_glas_own_kind_may_be_overwritten():
    save(".", own='{\n "benchmark": 1}', empty="", other='{"notes": 1}')
    check = {"kind": "report", "signature": rb'\{.*"benchmark"'}
    for name in ("own.json", "empty.json", "absent.json", "/dev/null"):
        check_own_file(Path(name), **check)
    with pytest.raises(GlaError, match="is not a report that gla wrote"):
        check_own_file(Path("other.json"), **check)


def test_a_file_with_the_longest_name_can_be_written():
    write_atomically(Path("x" * 255), b"data")
    assert os.listdir() == ["x" * 255]


def test_a_user_with_no_home_is_told_what_to_set(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "GLA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(GlaError, match=r"set GLA_CACHE_DIR .* name a bundle"):
        cache_folder()
