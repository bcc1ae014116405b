"""Real local clusters, which stay on loopback and have neither dashboard nor usage reports."""

import contextlib
import json
import logging
import os
import pickle
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import Mock, patch

import psutil
import pyarrow.parquet
import pytest

from gla.core.search import SearchOptions
from gla.errors import GlaError
from gla.jobs import ray_actor
from gla.jobs.captioning import Task
from gla.jobs.ray_crashes import AttemptLog
from gla.jobs.ray_job import Pool, plan_pool
from gla.runtime.settings import Settings
from tests.support.captioning import caption, save_photos, start_caption
from tests.support.every_option import (
    EVERY_OPTION,
    as_flags,
    expected_texts,
    save_all_photos,
    texts_of_details,
)
from tests.support.object_store import serving_s3
from tests.support.stored import BUNDLE, ROOT, finish

# Its two GPUs are only numbers in Ray's books.
CLUSTER = """
import sys
from gla.jobs.ray_session import LOCAL, ray_session
with ray_session(LOCAL, num_cpus=2, num_gpus=2, object_store_memory=200_000_000) as ray:
    print(ray.get_runtime_context().gcs_address, file=sys.__stdout__, flush=True)
    for _ in sys.stdin:
        print(ray.available_resources().get("GPU", 0), file=sys.__stdout__, flush=True)
"""


@pytest.fixture(scope="module")
def own_ray(tmp_path_factory):
    """Yields the folder whose subfolders are buckets."""
    buckets = tmp_path_factory.mktemp("buckets")
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as short,  # it holds sockets
        pytest.MonkeyPatch.context() as environment,
        serving_s3(buckets),
    ):
        environment.delenv("RAY_ADDRESS", raising=False)
        for name, value in {
            "HOME": short,
            "RAY_TMPDIR": short,
            "RAY_AUTH_MODE": "token",  # recent versions make one in HOME
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": str(ROOT),
        }.items():
            environment.setenv(name, value)
        yield buckets


@pytest.fixture(scope="module")
def cluster(own_ray):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    no_real_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": "98,99"}
    command = [sys.executable, "-c", CLUSTER]
    with subprocess.Popen(command, cwd=own_ray, env=no_real_gpu, **pipes) as process:
        process.address = process.stdout.readline().strip()
        assert process.address.startswith("127.0.0.1:")
        yield process


def alone(*arguments):
    lines = caption(*arguments, "--format", "jsonl").stdout.splitlines()
    return list(map(json.loads, lines))


def our_lines(errors):
    """Ray adds its own about a dead worker, from another thread, so one of ours may end that."""
    return re.findall(r"(?:on Ray:|running encoder|\bError: photos/|[0-9]+ done,).*", errors)


def reader_of(pipe, parent, job):
    """The one process under `parent` that has `pipe` open."""
    while job.poll() is None:
        for process in psutil.Process(parent.pid).children(recursive=True):
            with contextlib.suppress(OSError):
                if pipe.absolute() in map(Path.readlink, Path(f"/proc/{process.pid}/fd").iterdir()):
                    return process
        time.sleep(0.2)
    pytest.fail(job.stderr.read())


@contextlib.contextmanager
def held_at(name):
    """Whoever reads this photo waits, until the block ends and puts the photo back."""
    pipe = Path(name)
    photo = pipe.rename("held")
    os.mkfifo(pipe)
    writer = os.open(pipe, os.O_RDWR)
    try:
        yield pipe
    finally:
        photo.replace(pipe)
    os.close(writer)


@pytest.mark.slow
def test_a_worker_killed_midway_changes_nothing(cluster):
    names = save_photos("photos", 60)
    Path(names[7]).write_bytes(b"")
    Path(names[9]).rename(os.fsdecode(b"photos/caf\xe9.png"))
    listed = "\n".join(f'"{name}"' for name in names[:9] + names[10:])
    Path("list").write_text(listed)
    inputs = (os.fsdecode(b"photos/caf\xe9.png"), "--files-from", "list", "--batch-size", 2)
    expected = alone(*inputs)

    with held_at(names[50]) as pipe:
        job = start_caption(*inputs, "--ray", cluster.address, "--device", "auto", "-o", "out")
        worker = reader_of(pipe, cluster, job)
        while job.poll() is None and not (Path("out").exists() and Path("out").stat().st_size):
            time.sleep(0.05)
        print(file=cluster.stdin, flush=True)
        free_gpus = float(cluster.stdout.readline())
        worker.suspend()
    worker.kill()
    out, errors = finish(job, 1)

    assert list(map(json.loads, Path("out").read_text().splitlines())) == expected
    assert (out, free_gpus < 2) == ("", True)
    plan, running, failure, count = our_lines(errors)
    assert "will be retried" in errors
    assert "Traceback" not in errors
    assert plan == "on Ray: up to 2 actors with 1 CPU and a GPU each"
    assert running.startswith("running encoder")
    assert (failure, count) == (f"Error: {expected[8]['error']}", "59 done, 1 failed")


@pytest.mark.slow
def test_every_search_option_reaches_the_workers_and_a_photo_that_kills_them_fails_alone(cluster):
    photos, flags = save_all_photos(Path()), ("--details", *as_flags(EVERY_OPTION))
    Path("fatal.png").touch()
    with held_at("fatal.png") as pipe:
        job = start_caption(
            photos[0], pipe, *photos[1:], *flags, "--ray", cluster.address, "--actors", 1
        )
        for _ in range(3):
            (worker := reader_of(pipe, cluster, job)).kill()
            worker.wait(600)
        out, errors = finish(job, 1)
    lines = out.splitlines()
    assert json.loads(lines.pop(1))["error"].startswith("fatal.png: its worker died each time")
    assert texts_of_details("\n".join(lines)) == expected_texts()
    assert our_lines(errors)[-1] == "6 done, 1 failed"


@pytest.mark.slow
def test_a_workers_refusal_is_one_line_and_replaces_nothing(cluster, names):
    caption(names[0], "-o", "out")
    before = Path("out").read_text()
    options = ("--device", "cuda", "--encoder-backend", "tensorrt", "--actors", 1)
    options += ("-o", "out", "--force")
    _, errors = finish(start_caption("photos", "--ray", cluster.address, *options), 1)
    assert errors.splitlines()[-1].startswith("Error: on a Ray worker: ")
    assert ("Traceback" in errors, Path("out").read_text()) == (False, before)


@pytest.mark.slow
def test_a_cluster_of_its_own_resumes_a_bucket_into_parquet(own_ray):
    save_photos(own_ray / "photos", 10)
    (own_ray / "photos" / "bad.jpg").touch()
    options = ("-o", "out.parquet", "--batch-size", 1)
    caption("s3://photos/0003.png", *options)
    two_datasets = "from gla.jobs import ray_job; ray_job.PATHS_A_DATASET = 6"
    job = start_caption(
        "--ray", "s3://photos", *options, "--resume", "--actors", 1, prelude=two_datasets
    )
    started = set()
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            started |= {" ".join(p.cmdline()) for p in psutil.Process(job.pid).children()}
        time.sleep(0.5)
    assert finish(job, 1)[1].endswith("9 done, 1 failed; 1 done earlier\n")

    empty = dict.fromkeys(("caption", "score", "error"))
    expected = [empty | record for record in alone("s3://photos", "--batch-size", 1)]
    assert pyarrow.parquet.read_table("out.parquet").to_pylist() == expected
    assert any("--node_ip_address=127.0.0.1" in command for command in started)
    assert not any("dashboard/dashboard.py" in command for command in started)


@pytest.fixture
def start_actor(monkeypatch):
    """In this process, as one of a pool of two that share an attempt log."""
    attempt_log, watcher = AttemptLog(), Mock()
    watcher.begin.remote, watcher.finish.remote = attempt_log.begin, attempt_log.finish
    monkeypatch.setattr(ray_actor, "ray", Mock(get=lambda value: value))
    monkeypatch.setattr(logging.getLogger("gla"), "handlers", [])
    bundle = pickle.dumps({file.name: file.read_bytes() for file in BUNDLE.iterdir()})
    task = Task(Settings("cpu"), SearchOptions(), details=False)
    return lambda: ray_actor.CaptionActor(bundle, task, watcher, 2, ".")


def report_of(actor, path):
    return json.loads(actor(pyarrow.table({"path": [path], "block": [0]}))["report"][0])


def test_every_report_names_the_back_end_since_any_may_be_read_first(names, start_actor):
    actor = start_actor()
    for name in names[:2]:
        report = report_of(actor, name)
        assert [row["path"] for row in report["records"]] == [name]
        assert any(notice.startswith("running encoder") for notice in report["notices"])


def test_workers_that_never_get_their_model_open_are_not_started_for_ever(names, start_actor):
    def die(times):
        with patch.object(ray_actor, "BundleCaptioner", side_effect=SystemExit):
            for _ in range(times):
                with pytest.raises(SystemExit):
                    start_actor()

    die(9)
    assert report_of(start_actor(), names[0])["error"] == ""
    die(10)
    assert "keeps dying as it opens the model" in report_of(start_actor(), names[0])["error"]


def test_an_address_that_cannot_work_is_refused_at_once(names):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cluster at {address}: " in caption("--ray", address, "photos").stderr
        assert "ray job submit" in caption("--ray", f"ray://{address}", "photos").stderr


@pytest.mark.parametrize(
    ("nodes", "settings", "actors", "pool"),
    [
        ([{"CPU": 16}, {"CPU": 5}, {}], Settings(), None, Pool(10, 2, 0)),
        ([{"CPU": 1}], Settings(), None, Pool(1, 1, 0)),
        ([{"CPU": 16}], Settings(threads=8), None, Pool(2, 8, 0)),
        (
            [{"CPU": 4}, {"CPU": 48, "GPU": 4}, {"CPU": 8, "GPU": 1}],
            Settings(),
            None,
            Pool(5, 8, 1),
        ),
        ([{"CPU": 8, "GPU": 1}], Settings("cpu"), None, Pool(4, 2, 0)),
        ([{"CPU": 8, "GPU": 1}], Settings(decoder="onnx"), None, Pool(4, 2, 0)),
        ([{}], Settings("cuda", threads=4), 6, Pool(6, 4, 1)),
    ],
)
def test_actors_fill_the_cluster_with_one_gpu_each_if_it_has_any(nodes, settings, actors, pool):
    assert plan_pool(nodes, settings, actors) == pool


@pytest.mark.parametrize("settings", [Settings("cuda"), Settings(threads=9)])
def test_a_job_that_no_node_can_take_does_not_wait_for_ever(settings):
    with pytest.raises(GlaError, match="no node of the Ray cluster has room"):
        plan_pool([{"CPU": 8}], settings, None)
