import errno
import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

import gla
from gla.datasets import read_captions
from gla.jobs.progress import Progress
from gla.jobs.sidecars import library
from gla.runtime.captioner import BundleCaptioner
from tests.support.captioning import caption, files_in, save_photos, start_caption
from tests.support.doc_pages import blocks_of, run_command
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE, ROOT, finish

FIRST = {"txt": Path("photos/0000.txt"), "xmp": Path("photos/0000.png.xmp")}
for_both_kinds = pytest.mark.parametrize("kind", FIRST)


def expected(photo):
    return gla.Captioner(BUNDLE, "cpu").caption(photo).text


def contents():
    return {name: data for name, (data, *_) in files_in("photos").items()}


def encode_nothing(monkeypatch):
    monkeypatch.setattr(
        BundleCaptioner, "caption_iter", lambda _, paths, **__: map(pytest.fail, paths)
    )


def test_each_photo_gets_a_text_file_and_nothing_else_changes(names):
    Path(names.pop()).write_bytes(b"damaged")
    before, plain = contents(), caption("photos", "--format", "jsonl").stdout
    result = caption("photos", "--sidecar", "txt", "--format", "jsonl")
    assert (result.exit_code, result.stdout) == (1, plain)
    records = list(map(json.loads, plain.splitlines()))[:5]
    texts = {r["path"].replace(".png", ".txt"): f"{r['caption']}\n".encode() for r in records}
    assert contents() == before | texts


@for_both_kinds
def test_a_second_run_encodes_no_photo_and_writes_no_file(names, kind, monkeypatch):
    caption("photos", "--sidecar", kind)
    encode_nothing(monkeypatch)
    before = files_in("photos"), os.stat("photos").st_mtime_ns
    assert "0 done, 0 failed; 6 had a sidecar;" in caption("photos", "--sidecar", kind).stderr
    assert (files_in("photos"), os.stat("photos").st_mtime_ns) == before


def test_a_text_file_of_any_of_its_names_is_kept_unless_it_is_empty(names):
    for name in ("0000.txt", "0001.TXT", "0002.png.txt", "0003.png.TXT"):
        Path("photos", name).write_text("mine")
    Path("photos/0004.TXT").write_bytes(b"\xef\xbb\xbf\r\n")
    before = contents()
    result = caption(*names[:5], "--sidecar", "txt", "--force")
    assert result.stderr.endswith("1 done, 0 failed; 4 had a sidecar\n")
    assert contents() == before | {"photos/0004.TXT": f"{expected(names[4])}\n".encode()}


def test_no_text_file_is_written_that_training_would_prefer_to_a_typed_one(names):
    for photo in ("a.png", "a.png.webp", "e\u0301.png", "b.png"):
        shutil.copy(names[0], photo)
    for text in ("a.txt", "\u00e9.txt", "b.Txt"):
        Path(text).write_text("mine")
    shutil.rmtree("photos")
    assert "1 done, 0 failed; 3 had a sidecar" in caption(".", "--sidecar", "txt").stderr
    read = {image.id: image.texts for image in read_captions(Path())}
    assert read.pop("a.png.webp") == [expected("a.png.webp")]
    assert list(read.values()) == [["mine"]] * 3


@for_both_kinds
def test_a_sidecar_keeps_its_owner_mode_and_attributes_and_a_read_only_one_all(names, kind):
    caption(names[0], "--sidecar", kind, "--max-length", 1)
    sidecar, owner = FIRST[kind], (1234, 1234) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(sidecar, *owner)
    os.setxattr(sidecar, "user.note", b"kept")
    sidecar.chmod(0o444)
    before = files_in("photos")
    result = caption(names[0], "--sidecar", kind, "--force")
    assert (result.exit_code, files_in("photos")) == (0, before)
    assert "1 had a read-only sidecar" in result.stderr

    sidecar.chmod(0o640)
    caption(names[0], "--sidecar", kind, "--force")
    status = sidecar.stat()
    assert expected(names[0]) in sidecar.read_text()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (*owner, 0o640)
    assert os.getxattr(sidecar, "user.note") == b"kept"


@pytest.mark.parametrize("step", ["utime", "fsync", "replace", "after replace"])
def test_the_next_run_recovers_from_a_kill_at_any_step(names, step, monkeypatch):
    real, options = getattr(os, step.split()[-1]), (names[0], "--sidecar", "txt", "--threads", 1)

    def killed(*arguments, **keywords):
        if step.startswith("after"):
            real(*arguments, **keywords)
        shutil.copytree("photos", "as killed", copy_function=copy)  # no clean-up reaches the copy
        raise KeyboardInterrupt

    def copy(source, target, utime=os.utime):
        utime(shutil.copyfile(source, target), ns=(0, os.stat(source).st_mtime_ns))

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copystat", lambda *_, **__: None)
        patch.setattr(os, step.split()[-1], killed)
        assert caption(*options, "--max-length", 1).exit_code == 130
    shutil.rmtree("photos")
    os.rename("as killed", "photos")
    assert len(os.listdir("photos")) == len(names) + 1
    assert caption(*options, "--force").exit_code == 0
    assert sorted(contents()) == sorted([*names, "photos/0000.txt"])
    assert FIRST["txt"].read_text() == f"{expected(names[0])}\n"


@for_both_kinds
def test_photos_that_another_run_finishes_meanwhile_had_a_sidecar(names, kind, monkeypatch):
    def after_another_run(self, rows, written=library.Sidecars.written):
        rows = list(rows)
        other = library.Sidecars(kind, Progress(), force=False, min_confidence=None)
        assert len(list(written(other, rows[::2]))) == 3
        return written(self, rows)

    monkeypatch.setattr(library.Sidecars, "written", after_another_run)
    result = caption(*names, "--sidecar", kind)
    assert result.stderr.endswith("3 done, 0 failed; 3 had a sidecar\n")
    assert (result.exit_code, len(contents())) == (0, 12)


@for_both_kinds
def test_a_doubtful_photo_gets_no_sidecar_and_is_counted(names, kind):
    options = (*names, "--bundle", KEYWORD_BUNDLE, "--batch-size", 1)
    rows = list(map(json.loads, caption(*options, "--details").stdout.splitlines()))
    rows.sort(key=lambda row: row["confidence"])
    result = caption(*options, "--sidecar", kind, "--min-confidence", rows[2]["confidence"])
    assert result.stderr.endswith("6 done, 0 failed; 2 under --min-confidence got no sidecar\n")
    with_sidecar = {name[:11] + ".png" for name in contents() if name.endswith(kind)}
    assert with_sidecar == {row["path"] for row in rows[2:]}


def test_a_programs_own_library_and_backups_get_no_sidecar(names):
    os.makedirs("photos/Photos Library.photoslibrary/resources")
    others = ["Photos Library.photoslibrary/resources/1.png", "0000.png_original", "MVI_1.THM"]
    others += ["0001.png~", "0002.png.bak"]
    for other in others:
        shutil.copy(names[0], f"photos/{other}")
    result = caption("photos", "--sidecar", "txt")
    assert result.stderr.endswith("6 done, 0 failed; skipped 5 system\n")
    assert len(contents()) == 2 * len(names) + len(others)


def test_force_replaces_only_the_text_that_gla_wrote(names):
    caption(*names[:2], "--sidecar", "txt", "--max-length", 1)
    Path("photos/0001.txt").write_text("edited\n")
    Path("photos/0002.txt").symlink_to("0002.png")
    Path("photos/0003.txt").write_text("\n".join(names[:4]))
    before = contents()
    result = caption("--files-from", "photos/0003.txt", "--sidecar", "txt", "--force")
    assert "1 done, 0 failed; 3 had a sidecar" in result.stderr
    new = {"photos/0000.txt": f"{expected(names[0])}\n".encode()}
    assert before != contents() == before | new


def test_photos_that_would_share_a_sidecar_are_reported_every_time(names):
    shutil.copy(names[1], "photos/0000.tif")
    Path("alias").symlink_to("photos")
    for _ in range(2):
        result = caption(names[0], "alias/0000.tif", "alias/0000.png", "--sidecar", "txt")
        assert "alias/0000.tif: it would share alias/0000.txt with 0000.png" in result.stderr
        assert (result.exit_code, result.stderr.count("Error")) == (1, 1)
    assert Path("photos/0000.txt").read_text() == f"{expected(names[0])}\n"
    assert caption("photos", "--sidecar", "xmp").exit_code == 0


def test_a_photo_that_can_have_no_sidecar_fails_alone(names):
    long, odd = shutil.copy(names[0], "x" * 255), shutil.copy(names[0], "photo.txt")
    listed = "\n".join([long, odd, "absent.png", "s3://bucket/a.png", names[0]])
    result = caption("-", "--sidecar", "txt", "--force", input=listed)
    assert result.stderr.endswith("1 done, 4 failed\n")
    assert Path(odd).read_bytes() == Path(names[0]).read_bytes()


def test_a_full_disk_stops_the_job(names, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    errors = caption("photos", "--sidecar", "txt").stderr.splitlines()[1:]
    assert errors == ["Error: cannot write the sidecar of photos/0000.png: No space left on device"]


def test_the_walk_through_runs_as_written(exiftool, monkeypatch):
    monkeypatch.setenv("GLA_BUNDLE", str(KEYWORD_BUNDLE))
    os.makedirs("Pictures/2024")
    (left_out,) = save_photos("Pictures/2024/exports", 1)
    Path(cat := "Pictures/2024/cat.jpg").write_bytes(encoded(picture(0), "JPEG"))
    printed = ""
    blocks = "".join(block for _, _, block in blocks_of(ROOT / "docs/sidecars.md"))
    for words in map(shlex.split, blocks.splitlines()):
        if words[0] == "exiftool":
            printed += exiftool.run(*words[1:-1], Path(words[-1]))
        else:
            assert run_command(*words).exit_code == 0
    result = gla.Captioner(KEYWORD_BUNDLE, "cpu").caption(cat)
    shown = [line.partition(": ")[2] for line in printed.splitlines()]
    assert shown == [result.text, ", ".join(result.keywords)]
    assert Path("Pictures/2024/cat.txt").read_text() == f"{result.text}\n"
    assert not Path(f"{left_out}.xmp").exists()


@pytest.mark.slow
def test_ten_times_the_photos_keep_no_more_objects_alive():
    """All but the model, whose memory test_streaming.py holds flat."""
    prelude = """
import atexit, sys
from gla.runtime.captioner import BundleCaptioner
most = 0
def same_caption(self, photos, caption_iter=BundleCaptioner.caption_iter, **options):
    global most
    (result,) = caption_iter(self, [next(photos)], **options)
    yield result
    for _ in photos:
        most = max(most, sys.getallocatedblocks())
        yield result
BundleCaptioner.caption_iter = same_caption
atexit.register(lambda: print(most))
"""
    peaks = []
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # a disk is far slower
            save_photos(folder, 1)
            for number in range(1, count):
                os.mknod(f"{folder}/photo-{number}.png")
            options = ("--sidecar", "txt", "-o", f"log-{count}")
            out, errors = finish(start_caption(folder, *options, prelude=prelude))
            assert errors.endswith(f"{count:,} done, 0 failed\n")
            assert len(os.listdir(folder)) == 2 * count
        peaks.append(int(out))
    assert peaks[1] - peaks[0] < 9_000 / 4, peaks  # free lists fill; a leak would be one a photo
