import csv
import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pyarrow.parquet
import pytest

from gla.core.search import SearchOptions
from gla.jobs.formats import FORMATS
from gla.jobs.job_file import Job
from gla.jobs.output import FileOutput
from tests.support.captioning import caption, start_caption
from tests.support.stored import BUNDLE, ROOT, TINY, finish

JSONL = ("--format", "jsonl", "-o", "out")
AWKWARD = ['=a,"b"\n\r1.png', "é\t\udce9 2.png", "bad3.png", "s3://b//4.png", "a\u2028\\5.png"]


def write_job(format_name, paths, *, resume):
    """Returns the paths that had to be captioned."""
    form = FORMATS[format_name](details=False)
    output = FileOutput(Path("out"), form, resume=resume, inputs=(), remedy="")
    todo = []

    def row_for(path):
        todo.append(path)
        if "bad" in path:
            return {"path": path, "error": "bad"}
        return {"path": path, "caption": f'-a "{len(path)}"', "score": -1.25}

    with output.claimed_for(Job("bundle", SearchOptions(), format_name)):
        output.write(map(row_for, output.ledger.remaining(paths) if output.ledger else paths))
    return todo


def paths_in(name="out"):
    return [json.loads(line)["path"] for line in Path(name).read_text().splitlines()]


def wait_for_rows(process, name, count):
    while not Path(name).exists() or Path(name).read_bytes().count(b"\n") < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


@pytest.mark.parametrize("format_name", ["text", "jsonl", "csv", "coco"])
def test_a_file_cut_at_any_byte_resumes_to_the_same_bytes(format_name, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    paths = AWKWARD if format_name == "coco" else [*AWKWARD, AWKWARD[0]]
    write_job(format_name, paths, resume=False)
    whole, job, redone = Path("out").read_bytes(), Path(".out.job").read_bytes(), []
    for length in range(len(whole) + 1):
        Path("out").write_bytes(whole[:length])
        Path(".out.job").write_bytes(job)
        redone.append(write_job(format_name, paths, resume=True))
        assert Path("out").read_bytes() == whole, length
    assert (redone[0], redone[-1]) == (paths, ["bad3.png"])
    assert sorted(os.listdir()) == [".out.job", "out"]


@pytest.mark.parametrize("format_name", ["text", "jsonl", "csv", "coco"])
def test_a_file_saved_on_windows_or_padded_by_a_power_cut_resumes(format_name):
    paths = ["1.png", "2.png"]
    write_job(format_name, paths, resume=False)
    whole = Path("out").read_bytes()
    spaced = whole.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n\r\n")
    Path("out").write_bytes(b"\xef\xbb\xbf" + spaced + b"\0" * 99)
    assert write_job(format_name, paths, resume=True) == []
    assert Path("out").read_bytes() == whole


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_stopped_job_resumes_with_nothing_lost_or_repeated(names, stop, status):
    options = ("--files-from", "-", "--batch-size", 1, *JSONL)
    process = start_caption(*options)
    print(*names * 8, sep="\n", file=process.stdin, flush=True)  # and it stays open
    wait_for_rows(process, "out", 3)
    assert "another gla-caption is writing out" in caption("photos", *JSONL, "--resume").stderr
    process.send_signal(stop)
    process.wait(600)
    _, errors = finish(process, status)
    assert errors.endswith("0 failed; pass --resume to continue\n") == (stop != signal.SIGKILL)

    kept, listed = len(paths_in()), "\n".join(names * 9)
    resumed = caption(*options, "--resume", input=listed)
    assert resumed.stderr.endswith(f"{54 - kept} done, 0 failed; {kept} done earlier\n")
    assert Path("out").read_text() == caption(*options[:-2], input=listed).stdout


def test_failures_are_retried_and_new_photos_take_their_places(names):
    photo, late = Path(names[1]).read_bytes(), Path(names[3]).rename("late.png")
    Path(names[1]).write_bytes(b"")
    assert caption("photos", *JSONL).exit_code == 1
    Path("out").chmod(0o640)
    os.chown("out", owner := os.getuid() or 1234, -1)
    os.setxattr("out", "user.note", b"kept")
    still = caption("photos", *JSONL, "--resume")
    assert (still.exit_code, len(paths_in())) == (1, 5)
    assert still.stderr.endswith("0 done, 1 failed; 4 done earlier\n")

    Path(names[1]).write_bytes(photo)
    late.rename(names[3])
    assert caption("photos", *JSONL, "--resume").exit_code == 0
    status = os.stat("out")
    assert (paths_in(), status.st_mode & 0o777, status.st_uid) == (names, 0o640, owner)
    assert os.getxattr("out", "user.note") == b"kept"
    assert "error" not in Path("out").read_text()


@pytest.mark.parametrize(
    ("name", "pattern", "typed"),
    [
        ("out.jsonl", r"(?<=0000.png\").*", r' , "checked": true\g<0>'),
        ("out.jsonl", r"(?<=0002.png\", ).*\n", '"caption": "Mine"}'),
        ("out.jsonl", r"(?<=0001.png\", )", '"caption": "Mine", '),
        ("out.json", r"(?<=0000.png\", )", '"checked": true, '),
        ("out.csv", r"(?<=0001.png,)", "Mine"),
        ("out.csv", r"(?<=0002.png,).*", "Mine"),
        ("out.txt", r"(?<=0002.png\t).*", "Mine"),
    ],
)
def test_edited_rows_stay_as_they_were_typed_even_if_their_photos_change(
    names, name, pattern, typed
):
    Path(names[1]).write_bytes(b"")
    caption(*names[:3], "-o", name)
    before = Path(name).read_text()
    Path(name).write_text(after := re.sub(pattern, typed, before))
    (edited,) = set(after.splitlines()) - set(before.splitlines())
    for photo in names[:3]:
        shutil.copy(names[5], photo)
    assert caption(*names[:4], "-o", name, "--resume").stderr.endswith(
        "3 done, 0 failed; 1 done earlier\n"
    )
    rows = [line for line in Path(name).read_text().splitlines() if "photos/" in line]
    assert [re.search(r"photos/\w+.png", row)[0] for row in rows] == names[:4]
    assert edited in rows


@pytest.mark.parametrize(
    ("name", "pattern", "typed", "message"),
    [
        ("out.jsonl", r"(?<=empty\")", ', "note": "scan it again"', "line 2 is not a jsonl result"),
        ("out.jsonl", r"}\n\Z", ", note}", "line 3 is cut off"),
        ("out.csv", r"(?<=0002.png,).*\n", "Mine", "line 4 is cut off"),
        ("out.csv", r"(?<=,error)", ",checked", "line 1 is not a csv result"),
        ("out.csv", r"\A", "Our photos,,,\n", "line 1 is not a csv result"),
        ("out.csv", r"\Apath,caption", "Path,Caption", "line 1 is not a csv result"),
        ("out.csv", r",", ";", "line 1 is not a csv result"),
    ],
)
def test_an_edit_that_cannot_stay_is_refused(names, name, pattern, typed, message):
    Path(names[1]).write_bytes(b"")
    caption(*names[:3], "-o", name)
    Path(name).write_text(after := re.sub(pattern, typed, Path(name).read_text()))
    assert message in caption("photos", "-o", name, "--resume").stderr
    assert Path(name).read_text() == after


def test_a_csv_file_that_a_spreadsheet_saved_with_quotes_resumes(names):
    caption(*names[:2], "-o", "out.csv")
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    with open("out.csv", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    assert "1 done, 0 failed; 2 done" in caption(*names[:3], "-o", "out.csv", "--resume").stderr
    assert list(csv.reader(Path("out.csv").read_text().splitlines()))[:-1] == rows


def test_a_parquet_file_keeps_an_edited_cell_and_is_refused_with_a_new_column(names):
    caption(*names[:2], "-o", "out.parquet")
    rows = pyarrow.parquet.read_table("out.parquet").to_pylist()
    rows[1]["caption"] = "Mine"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "out.parquet")
    caption(*names[:3], "-o", "out.parquet", "--resume")
    table = pyarrow.parquet.read_table("out.parquet")
    assert (table.to_pylist()[:2], len(table)) == (rows, 3)
    pyarrow.parquet.write_table(table.append_column("checked", [[True] * 3]), "out.parquet")
    assert "cannot resume" in caption("photos", "-o", "out.parquet", "--resume").stderr
    assert "checked" in pyarrow.parquet.read_table("out.parquet").column_names


@pytest.mark.parametrize("name", FORMATS)
def test_an_edited_photo_is_captioned_again(names, name):
    options = (*names[:3], "--format", name, "--batch-size", 1, "--details")
    caption(*options, "-o", "out")
    before = Path("out").read_bytes()
    shutil.copy(names[5], names[1])
    assert caption(*options, "-o", "out", "--resume").stderr.endswith(
        "1 done, 0 failed; 2 done earlier\n"
    )
    caption(*options, "-o", "anew")
    assert before != Path("out").read_bytes() == Path("anew").read_bytes()


def test_photos_that_lost_their_times_get_one_row_each_though_the_resume_is_stopped(names):
    write_job("jsonl", names, resume=False)
    whole = Path("out").read_bytes()
    for photo in names:
        os.utime(photo, (5, 5))

    def until_stopped():
        yield from names[:4]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_job("jsonl", until_stopped(), resume=True)
    assert write_job("jsonl", names, resume=True) == names[4:]
    assert Path("out").read_bytes() == whole


@pytest.mark.parametrize("name", ["text", "csv", "coco"])
def test_another_spelling_of_the_folder_leaves_nothing_to_do(names, name, tmp_path):
    Path("link").symlink_to("photos")
    caption("photos", "--format", name, "-o", "out")
    before = Path("out").read_bytes()
    for folder in (f"../{tmp_path.name}/photos", "link", tmp_path / "link/../photos/"):
        assert "0 done, 0 failed; 6 done earlier" in caption(folder, "-o", "out", "--resume").stderr
    assert Path("out").read_bytes() == before


def test_a_link_to_a_photo_gets_a_row_of_its_own(names):
    caption(names[0], *JSONL)
    Path("photos/0.png").symlink_to("0000.png")
    caption("photos/0.png", names[0], *JSONL, "--resume")
    assert paths_in() == ["photos/0.png", names[0]]


def test_two_gigabytes_at_the_end_of_an_output_are_refused_unread(names):
    caption(names[0], *JSONL)
    os.truncate("out", 2 * 10**9)
    assert "line 2 has 1,048,576 characters or more" in caption("photos", *JSONL, "--resume").stderr
    assert os.stat("out").st_size == 2 * 10**9


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["text", "jsonl", "csv", "coco"])
def test_a_stored_job_resumes(names, version, name):
    """Its second photo had failed."""
    shutil.copytree(ROOT / f"tests/data/jobs/version-{version}", ".", dirs_exist_ok=True)
    options = ("--max-length", 3, "-o", name, "--resume")
    kept = [row.rstrip(",") for row in Path(name).read_text().splitlines() if "0001" not in row]
    for done in (names[0], names[2]):
        os.remove(done)
    assert caption(*names[:4], *options).stderr.endswith("2 done, 0 failed; 2 done earlier\n")
    rows = [row.rstrip(",") for row in Path(name).read_text().splitlines()]
    assert ([row for row in rows if row in kept], len(rows)) == (kept, len(kept) + 2)
    assert caption(*names[:4], *options).stderr.endswith("0 done, 0 failed; 4 done earlier\n")


def test_other_spellings_settings_and_copies_of_the_bundle_resume(names, bundle_copy):
    caption(*names[:3], *JSONL, "--resume")  # nothing to resume yet
    more = ("--bundle", bundle_copy, "--batch-size", 2, "--threads", 1, "--decoder-backend", "onnx")
    caption(*[Path(name).absolute() for name in names[1:4]], *JSONL, "--resume", *more)
    assert paths_in() == [*names[:3], os.path.abspath(names[3])]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("--bundle", TINY / "bundle-fp16"), "started with another bundle"),
        (("--beam", 2), "started with --beam 3"),
        (("--format", "csv"), "started with --format jsonl"),
        (("--details",), "started without --details"),
        (("--ban", "dog"), "started without --ban"),
        (("--length-penalty", 1), "started with --length-penalty 0.0"),
    ],
)
def test_another_job_is_refused_and_loses_nothing(names, change, message):
    caption(names[0], *JSONL)
    before = Path("out").read_bytes()
    refused = caption("photos", *JSONL, "--resume", *change)
    assert (refused.exit_code, Path("out").read_bytes()) == (1, before)
    assert message in refused.stderr.splitlines()[-1]
    assert caption("photos", *JSONL, "--force", *change).exit_code == 0
    assert "6 done earlier" in caption("photos", *JSONL, "--resume", *change).stderr


def test_a_refusal_spells_the_earlier_flags_as_they_are_typed(names):
    caption(names[0], *JSONL, "--ban", "w1", "--ban", "w2")
    assert "started with --ban 'w1' --ban 'w2';" in caption("photos", *JSONL, "--resume").stderr


def test_a_file_of_unknown_origin_or_damaged_inside_is_left_alone(names):
    Path("moved").write_text(rows := caption(names[0], *JSONL[:2]).stdout)
    assert ".moved.job, which says" in caption("photos", "-o", "moved", "--resume").stderr
    assert (Path("moved").read_text(), Path(".moved.job").exists()) == (rows, False)

    caption("photos", *JSONL)
    damaged = Path("out").read_text().replace('0002.png"', "0002.png")
    Path("out").write_text(damaged)
    assert "line 3 is not a jsonl result" in caption("photos", *JSONL, "--resume").stderr
    assert Path("out").read_text() == damaged


def test_relative_paths_resume_only_where_they_mean_the_same(names, tmp_path, monkeypatch):
    shutil.copytree("photos", "job/photos")
    monkeypatch.chdir("job")
    caption(names[0], *JSONL)
    monkeypatch.chdir(tmp_path)
    refused = caption("photos", "--format", "jsonl", "-o", "job/out", "--resume")
    assert f"it last ran in {tmp_path / 'job'}" in refused.stderr
    monkeypatch.chdir(Path("job").rename("moved"))
    assert "5 done, 0 failed; 1 done earlier" in caption("photos", *JSONL, "--resume").stderr
    monkeypatch.chdir(tmp_path)
    refused = caption("photos", "--format", "jsonl", "-o", "moved/out", "--resume")
    assert f"it last ran in {tmp_path / 'moved'}" in refused.stderr


def test_coco_refuses_another_photo_with_the_id_of_one_that_is_done(names):
    shutil.copytree("photos", "others")
    options = ("--format", "coco", "-o", "out", "--resume")
    caption(names[0], *options)
    with open(".out.job", "a") as job:
        job.write('"photos/torn')
    assert "1 done, 0 failed; 1 done" in caption(*map(os.path.abspath, names[:2]), *options).stderr
    before = Path("out").read_bytes()
    for number in (0, 1):
        refused = caption(names[5], f"others/000{number}.png", *options)
        assert (refused.exit_code, Path("out").read_bytes()) == (1, before)
        assert f"and others/000{number}.png would both be image {number}" in refused.stderr


def test_a_job_of_the_first_release_resumes(names):
    whole = caption("photos", *JSONL[:2], "--beam", 2, "--batch-size", 1).stdout
    Path("out").write_text(whole[:300])
    released = {"bundle": "d5f3dd76f68a2ff3", "beam": 2, "format": "jsonl", "folder": os.getcwd()}
    Path(".out.job").write_text(json.dumps(released) + "\n")
    assert "started with --beam 2" in caption("photos", *JSONL, "--resume").stderr
    resumed = caption("photos", *JSONL, "--resume", "--beam", 2, "--batch-size", 1)
    assert ("done earlier" in resumed.stderr, Path("out").read_text()) == (True, whole)


@pytest.mark.parametrize(("name", "journal"), [("out", "out"), ("x.parquet", "x.parquet.partial")])
def test_a_disk_that_fills_is_one_line_and_the_job_resumes(names, name, journal):
    options = ("photos", "-o", name, *JSONL[:2] * (name == "out"))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900))"
    _, errors = finish(start_caption(*options, prelude=limit), 1)
    assert errors.splitlines()[1:] == [
        f"Error: cannot write {name}: File too large; --resume continues from here"
    ]
    assert 0 < len(paths_in(journal)) < 6
    assert "already exists; pass --resume" in caption(*options).stderr
    assert "done earlier" in caption(*options, "--resume").stderr
    table = name != "out" and pyarrow.parquet.read_table(name)
    assert (table["path"].to_pylist() if table else paths_in()) == names


def test_parquet_holds_the_jsonl_rows_and_resumes_when_finished(names):
    odd = os.fsdecode(b"photos/caf\xe9.png")
    Path(names.pop()).rename(odd)
    photo = Path(names[2]).read_bytes()
    Path(names[2]).write_bytes(b"")
    assert caption("photos", "-o", "out.parquet").exit_code == 1
    lines = caption("photos", "--format", "jsonl").stdout.replace(r"\udce9", r"\\xe9").splitlines()
    empty = dict.fromkeys(("caption", "score", "error"))
    rows = pyarrow.parquet.read_table("out.parquet").to_pylist()
    assert rows == [empty | json.loads(line) for line in lines]

    Path(names[2]).write_bytes(photo)
    assert "1 done, 0 failed; 5 done" in caption("photos", "-o", "out.parquet", "--resume").stderr
    table = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert (table["path"], table["error"]) == ([*names, r"photos/caf\xe9.png"], [None] * 6)
    assert sorted(os.listdir()) == [".out.parquet.job", "out.parquet", "photos"]


def test_a_job_that_cannot_start_replaces_nothing(names):
    caption(names[0], "-o", "out")
    before = Path("out").read_text()
    for fault in (("--bundle", BUNDLE.parent), ("--explain", "no/page"), ("--prefix", "qqq")):
        assert caption("photos", "-o", "out", "--force", *fault).exit_code != 0
        assert Path("out").read_text() == before
