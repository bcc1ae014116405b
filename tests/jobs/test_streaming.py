import contextlib
import csv
import json
import os
import pty
import re
import select
import termios
from pathlib import Path
from unittest.mock import patch

import pytest

from gla.jobs.formats import Csv
from tests.support.captioning import caption, save_photos, start_caption
from tests.support.stored import finish


def test_a_list_in_a_file_or_on_stdin_equals_the_arguments(names):
    expected = caption(*names).stdout
    saved = "\ufeff" + "\r\n\r\n".join(f"./{name}" for name in names)
    Path("list.txt").write_bytes(saved.encode())
    assert caption("--files-from", "list.txt").stdout == expected
    assert caption("-", input=saved).stdout == expected
    assert caption(*names[:2], "--files-from", "-", input="\n".join(names[2:])).stdout == expected


def test_a_listed_folder_is_not_walked_so_finds_output_repeats_nothing(names):
    result = caption("-", "--format", "jsonl", input="\n".join(["photos", *names]))
    records = list(map(json.loads, result.stdout.splitlines()))
    assert [record["path"] for record in records] == ["photos", *names]
    assert "error" in records[0]


def test_the_closing_count_has_done_failed_and_skipped(names):
    for name in ("empty.jpg", ".hidden.jpg", "notes.txt"):
        Path("photos", name).touch()
    result = caption("photos")
    assert result.stderr.splitlines()[-1] == "6 done, 1 failed; skipped 1 hidden, 1 non-image"
    assert (result.exit_code, "\r" in result.stderr) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-", 1, "found no photo in stdin"),
        ("--files-from absent.txt", 1, "absent.txt: No such file"),
        ("photos -o photos", 1, "photos is a folder"),
        ("photos -o /", 1, "/ is a folder"),
        ("", 2, "name a photo or a folder"),
        ("- --files-from list.txt", 2, "two lists"),
        ("photos --resume", 2, "--resume needs -o"),
        ("photos --resume -o /dev/null", 2, "--resume needs -o"),
        ("photos --format parquet", 2, "parquet needs -o"),
        ("photos -o out --resume --force", 2, "--force replaces"),
        ("photos -o out --explain ./out", 2, "the same file"),
        ("photos -o out --explain page --resume", 2, "would miss"),
        ("photos -o s3://bucket/out", 2, "local file"),
        ("photos --min-confidence 0.5", 2, "needs --sidecar"),
        ("photos --sidecar txt --min-confidence nan", 2, "from 0 to 1"),
        ("photos --sidecar txt --min-confidence 0 -o out", 2, "gives no confidence"),
        ("photos --sidecar txt -o out --resume", 2, "resumes by itself"),
        ("s3://bucket/photos --sidecar txt", 2, "needs local photos"),
        ("photos --exclude *.png", 1, "found no photo in photos (skipped 6 excluded)"),
        ("photos --actors 2", 2, "needs --ray"),
        ("--ray photos --device cuda:1", 2, "each actor's GPU"),
        ("--ray photos --explain page", 2, "leave out --ray"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(names, arguments, status, message):
    result = caption(*arguments.split())
    assert (result.exit_code, os.listdir()) == (status, ["photos"])
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("a.csv", "csv"),
        ("a.JSONL", "jsonl"),
        ("a.ndjson", "jsonl"),
        ("a.json", "json"),
        ("a", "text"),
    ],
)
def test_the_format_follows_the_files_name(names, file, name):
    caption(names[0], "-o", file)
    assert Path(file).read_bytes() == caption(names[0], "--format", name, "-o", "-").stdout_bytes


def test_a_resumed_job_keeps_its_format_whatever_its_name(names):
    caption(names[0], "-o", "out.csv", "--format", "text")
    caption(*names[:2], "-o", "out.csv", "--resume")
    assert Path("out.csv").read_text() == caption(*names[:2]).stdout


@pytest.mark.parametrize("cell", ["=1", "+1", "-1", "@A", " =1", "\t1", "\r1", "\uff1d1"])
def test_no_csv_cell_starts_like_a_formula(cell):
    records = ({"path": cell, "caption": cell, "score": -1.5}, {"path": cell, "error": cell})
    text = f"'{cell}"
    rows = csv.reader(map(Csv(details=False).render, records))
    assert list(rows) == [[text, text, "-1.5", ""], [text, "", "", text]]


def test_results_flow_while_stdin_is_open_and_a_closed_pipe_is_one_line(names):
    process = start_caption("-", "--batch-size", 1)
    print(*names * 8, sep="\n", file=process.stdin, flush=True)
    assert process.stdout.readline().startswith(f"{names[0]}\t")
    process.stdout.close()
    with contextlib.suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), "\n".join([*names * 8, ""]).encode())
    assert process.wait(600) == 1
    assert process.stderr.read().splitlines()[1:] == [
        "Error: cannot write stdout: its reader closed the pipe"
    ]


@pytest.mark.parametrize("source", ["stdin", "fifo"])
def test_each_piped_path_is_answered_before_the_next_is_written(names, source):
    os.mkfifo("fifo")
    Path("photos/0005.txt").write_text("mine")
    listed = "-" if source == "stdin" else source
    process = start_caption("--files-from", listed, "--threads", 2, "--sidecar", "txt")
    with process.stdin if source == "stdin" else open("fifo", "w") as paths:
        for name in names[:3]:
            print(name, names[5], sep="\n", file=paths, flush=True)  # the second is skipped
            assert select.select([process.stdout], [], [], 600)[0]
            assert process.stdout.readline().startswith(f"{name}\t")
    assert process.wait(600) == 0


def test_ctrl_c_while_the_model_opens_has_the_usual_status(names):
    with patch("gla.cli.caption.open_chosen", side_effect=KeyboardInterrupt):
        assert caption("photos").exit_code == 130


def test_stdout_on_a_full_disk_is_one_line(names):
    with open("/dev/full", "w") as full:
        _, errors = finish(start_caption("photos", "--format", "coco", stdout=full), 1)
    assert errors.splitlines()[1:] == ["Error: cannot write stdout: No space left on device"]


@pytest.mark.parametrize(("source", "bar"), [("photos", r"100%.* 7/7 "), ("-", "7 photos ")])
def test_a_terminal_gets_a_bar_that_no_line_runs_into(names, source, bar):
    Path("photos/0003b.png").touch()
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = start_caption(source, stdout=terminal, stderr=terminal)
    os.close(terminal)
    process.communicate("\n".join(map(str, sorted(Path("photos").iterdir()))))
    written = b""
    with open(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while chunk := screen.read(4096):
            written += chunk
    # What stays on each line: all that follows its last erasure or redrawing.
    lines = [
        re.split(r"\r +\r|\r(?=[ \d]+(?:%| photos))", line)[-1]
        for line in written.decode().split("\r\n")
    ]
    assert [line.split("\t")[0] for line in lines if "\t" in line] == names
    assert lines[5].startswith("Error: photos/0003b.png")
    assert re.match(bar + ".*1 failed", lines[-3])
    assert lines[-2] == "6 done, 1 failed"


@pytest.mark.slow
def test_memory_is_flat_over_2000_photos_of_differing_sizes():
    save_photos("photos", 2000, lambda number: (30 + number * 37 % 401, 30 + number * 53 % 307))
    sampling = """
import sys
from gla.jobs.progress import Progress
counting = Progress.counting
def sampled(self, rows):
    for count, row in enumerate(counting(self, rows), 1):
        yield row
        if count in (100, 2000):
            print(open("/proc/self/statm").read().split()[1])
Progress.counting = sampled
"""
    out, _ = finish(start_caption("photos", "--format", "csv", "-o", "out", prelude=sampling))
    early, late = map(int, out.split())
    print(f"resident pages: {early} after 100 photos, {late} after 2,000")
    assert late < 1.05 * early
