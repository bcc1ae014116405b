import json
import shutil
import sys
from pathlib import Path

import pytest

from gla.jobs import stores
from tests.support.captioning import caption, save_photos
from tests.support.object_store import serving_s3


@pytest.fixture(autouse=True)
def s3(tmp_path):
    stores._open_bucket.cache_clear()
    with serving_s3(tmp_path) as requests:
        yield requests


@pytest.mark.parametrize("top", ["photos", "photos/", "photos/more"])
def test_a_bucket_gives_the_rows_of_the_same_folder(names, top):
    save_photos("photos/more", 18)
    shutil.copy(names[0], "photos/more/a b?#%41é.PNG")
    for name in ("0002b.jpg", ".hidden.jpg", "notes.txt"):
        Path("photos/more", name).touch()
    local, remote = (caption(path, "--format", "jsonl") for path in (top, f"s3://{top}"))
    assert remote.stdout == local.stdout.replace('"photos/', '"s3://photos/')
    assert remote.stderr.endswith("done, 1 failed; skipped 1 hidden, 1 non-image\n")


def test_a_prefix_skips_what_a_folder_does(names):
    save_photos("photos/@eaDir", 1)
    Path("photos/shot.dng").touch()
    local, remote = (
        caption(top, "--exclude", "photos/000[12]*") for top in ("photos", "s3://photos")
    )
    assert remote.stderr == local.stderr
    assert "4 done, 0 failed; skipped 1 system, 2 excluded, 1 camera raw" in remote.stderr


def test_an_object_is_read_in_one_request(names, s3):
    Path(names[0]).write_bytes(data := bytes(range(256)) * 8000)
    assert stores.fetch(f"s3://{names[0]}") == data
    assert s3.count("GET") == 1


def test_an_object_past_the_limit_is_refused_unread(names, monkeypatch):
    monkeypatch.setattr(stores, "MAX_BYTES", 1000)
    assert stores.fetch(f"s3://{names[0]}") == Path(names[0]).read_bytes()
    monkeypatch.setattr("gla.photos.formats.MAX_BYTES", 1000)
    assert "past the limit" in str(stores.fetch(f"s3://{names[0]}"))


def test_a_list_may_mix_files_and_urls_and_each_fails_by_name(names):
    listed = [names[0], "s3://photos/absent.png", f"s3://{names[0]}", "odd://x/y.png", names[0]]
    result = caption("-", "--format", "jsonl", "--explain", "page", input="\n".join(listed))
    records = list(map(json.loads, result.stdout.splitlines()))
    assert [record["path"] for record in records] == listed
    assert records[0]["caption"] == records[2]["caption"] == records[4]["caption"]
    assert records[1]["error"] == "s3://photos/absent.png: No such object"
    assert records[3]["error"].startswith("odd://x/y.png: Unrecognized filesystem")
    assert Path("page").read_text().count("<img") == 3


@pytest.mark.parametrize("arguments", ["s3://photos", "photos -o out.parquet", "photos --ray"])
def test_the_missing_extra_is_named(names, monkeypatch, arguments):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    for module in ("pyarrow.fs", "pyarrow.parquet", "ray", "ray.data"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "its [ray] extra" in caption(*arguments.split()).stderr.splitlines()[-1]
