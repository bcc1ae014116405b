import logging
import os
import tracemalloc
from pathlib import Path

import pytest

from gla.photos.finding import Skipped, find_photos, sample_photos
from tests.support.photo_files import JPEG_XL, raw_files, whole_files


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names, content=b""):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def walk(top=".", exclude=()):
    skipped = Skipped()
    return [str(path) for path in find_photos([Path(top)], skipped, exclude)], skipped


def test_folders_are_walked_in_order_and_what_is_skipped_is_counted():
    make("c.JPG", "a.png", "b/x.webp", "b/._x.webp", ".git/1.jpg", ".git/2.jpg", "notes.txt")
    Path("b/loop").symlink_to("..")
    found, skipped = walk()
    assert found == ["a.png", "b/x.webp", "c.JPG"]
    assert str(skipped) == "2 hidden, 1 non-image, 1 linked in a loop or twice"


def test_with_no_counter_the_counts_are_logged(caplog):
    make("top/a.jpg", "top/notes.txt", "top/b/notes.txt", "clean/a.jpg")
    with caplog.at_level(logging.INFO, "gla"):
        assert len(list(find_photos([Path("top"), Path("clean")]))) == 2
    assert caplog.messages == ["top: skipped 2 non-image"]


def test_a_path_that_is_named_is_never_skipped():
    make(".hidden/a.jpg", "notes.txt")
    paths = [Path(".hidden"), Path("notes.txt"), Path("missing")]
    assert list(map(str, find_photos(paths))) == [".hidden/a.jpg", "notes.txt", "missing"]


def test_a_photo_is_found_by_content_whatever_its_name():
    files = whole_files()
    for name, content in files.items():
        make(name, f"{name}.dat", content=content)
    make("raw.NEF", "raw.dng", content=files["TIFF"])
    make("video.mov", content=b"\0\0\0\x14ftypqt  \0\0\0\0qt  ")
    make("cars.txt", content=b"BMW, Volvo and a list of some others")
    found, skipped = walk()
    assert found == sorted([*files, *(f"{name}.dat" for name in files)])
    assert skipped == {"non-image": 2, "camera raw": 2}


def test_images_that_gla_does_not_read_are_counted_by_their_format():
    make("a.jpg", "b.JXL", "c.psd", *(f"shot.{suffix}" for suffix in raw_files()))
    make("no suffix", content=JPEG_XL[0])
    make("raw.bin", content=raw_files()["cr2"])
    found, skipped = walk()
    assert found == ["a.jpg"]
    assert str(skipped) == (
        "11 camera raw, 2 JPEG XL, 1 Photoshop "
        "(gla does not read camera raw or JPEG XL or Photoshop files)"
    )


def test_thumbnail_and_recycle_folders_are_skipped_unless_named():
    folders = ["@eaDir/cat.jpg", "#recycle", "$RECYCLE.BIN/S-1", "a/$Recycle.Bin", "a/__MACOSX"]
    make("cat.jpg", "@home/cat.jpg", *(f"{folder}/cat.jpg" for folder in folders))
    assert walk() == (["@home/cat.jpg", "cat.jpg"], {"system": 5})
    assert walk("#recycle")[0] == ["#recycle/cat.jpg"]


def test_programs_own_libraries_backups_and_video_thumbnails_are_skipped():
    folders = ["A.photoslibrary", "B.aplibrary", "C.lrlibrary", "D Previews.lrdata", "CaptureOne"]
    others = ["cat.jpg_original", "cat.jpg_exiftool_tmp", "MVI_1.THM"]
    photos = ["cat_original.jpg", "library/cat.jpg", "rome_original/cat.jpg"]
    make(*photos, *others, *(f"{f}/cat.jpg" for f in folders), content=whole_files()["TIFF"])
    assert walk() == (photos, {"system": 8})


@pytest.mark.parametrize(
    ("globs", "left"),
    [
        *(([glob], "ad") for glob in ("raw", "raw/", "r?w", "**/raw/**", "*/raw/*", "raw/*.png")),
        *(([glob], "abd") for glob in ("x/raw", "./top/x/raw", "top/**/c.png", "{}/top/x/raw")),
        (["*.png", "Rome [2019]"], "a"),
        (["r*.png", "top", "", "aw"], "abcd"),
    ],
)
def test_a_glob_excludes_the_files_and_folders_whose_paths_end_with_it(globs, left):
    make("top/a.jpg", "top/raw/b.png", "top/x/raw/c.png", "top/x/Rome [2019]/d.jpg")
    found, skipped = walk("top", [glob.format(os.getcwd()) for glob in globs])
    assert "".join(sorted(Path(path).stem for path in found)) == left
    assert skipped["excluded"] == 4 - len(left)


def test_a_pipe_is_skipped_and_a_broken_link_is_left_to_fail_by_name():
    os.mkfifo("pipe.jpg")
    os.mkfifo("pipe")
    Path("gone.jpg").symlink_to("nowhere")
    Path("itself").symlink_to("itself")
    assert walk() == (["gone.jpg"], {"non-image": 3})


def test_folders_that_all_link_to_each_other_are_each_walked_once():
    names = [f"outside/{i:02}" for i in range(12)]
    make("top/own/a.jpg", "top/.store/a.jpg", "beside.jpg", *(f"{name}/a.jpg" for name in names))
    for name in names:
        for other in names:
            Path(name, Path(other).name).symlink_to(Path(other).resolve())
    for link, target in {
        "alias": "own",
        "out": "../outside/00",
        "shown": ".store",
        "up": "..",
    }.items():
        Path("top", link).symlink_to(target)
    found, _ = walk("top")
    assert len(found) == len({Path(path).resolve() for path in found}) == 14
    assert found[-2:] == ["top/own/a.jpg", "top/shown/a.jpg"]


def test_a_folder_that_cannot_be_listed_is_left_to_fail_by_name(monkeypatch):
    make("a/1.jpg", "b/2.jpg")
    scandir = os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: scandir("nowhere" if path.name == "a" else path)
    )
    assert walk()[0] == ["a", "b/2.jpg"]


def test_a_large_folder_comes_in_order_without_being_held_in_memory():
    names = [f"{i:04}{'x' * 200}.jpg" for i in range(1000)] + ["é.jpg", "\udce9.jpg", "\uff21.jpg"]
    make(*names)
    assert walk()[0] == names
    tracemalloc.start()
    try:
        next(find_photos([Path()]))
        assert tracemalloc.get_traced_memory()[1] < sum(map(len, names)) / 2
    finally:
        tracemalloc.stop()


def test_the_sample_photos_ship_with_scikit_image():
    assert all(path.is_file() for path in sample_photos())
