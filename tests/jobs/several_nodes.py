"""gla-caption on a Ray head and two workers, each in namespaces of its own.

    python -m tests.jobs.several_nodes failures    # kills a worker node, and later the head
    python -m tests.jobs.several_nodes cost        # the driver's CPU time for each photo

It needs user namespaces, `ip`, `unshare` and `nsenter`. It is no part of the test suite, because
Ray takes minutes to give up on a node that has gone silent.
"""

import contextlib
import json
import os
import resource
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.captioning import caption, save_photos
from tests.support.nodes import BRIDGE, Node, isolate
from tests.support.object_store import serving_s3
from tests.support.stored import BUNDLE

# Not `ray start --head`, which would try to reach cloud metadata services and report usage.
HEAD = """
import sys
from gla.jobs.ray_session import LOCAL, ray_session
options = {"num_cpus": 0, "object_store_memory": 100_000_000, "_node_ip_address": sys.argv[1]}
with ray_session(LOCAL, **options) as ray:
    print(ray.get_runtime_context().gcs_address, file=sys.__stdout__, flush=True)
    sys.stdin.read()
"""
RAY = "from ray.scripts.scripts import main; main()"
CAPTION = "from gla.cli.caption import main; main()"
WATCHERS_STAY_HERE = """
import sys
from gla.jobs.ray_session import ray_session
with ray_session(sys.argv[1]) as ray:
    from gla.jobs.ray_job import _start_watcher
    def node(_):
        return ray.get_runtime_context().get_node_id()
    assert {ray.get(_start_watcher().__ray_call__.remote(node)) for _ in range(5)} == {node(0)}
"""
PHOTOS = 200


class Cluster:
    """The driver runs on the first worker node, which alone can see the bundle and the output."""

    def __init__(self, first_number):
        self._folder = Path.cwd()
        hidden = [self._folder]
        self.head, self.first = Node(first_number, hidden), Node(first_number + 1)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._head_process = self.head.python(HEAD, self.head.address, **pipes)
        self.address = self._head_process.stdout.readline().strip()
        assert self.address
        self._join(self.first)

    def add_worker(self, number):
        return self._join(Node(number, [self._folder]))

    def _join(self, node):
        flags = ["--address", self.address, "--node-ip-address", node.address, "--num-cpus", 1]
        flags += ["--object-store-memory", 100_000_000, "--resources", '{"TPU": 0}']
        assert node.python(RAY, "start", *flags, stdout=subprocess.DEVNULL).wait() == 0
        return node

    def caption(self, *arguments):
        flags = ["--bundle", "bundle", "--device", "cpu", "--ray", self.address]
        with open("errors", "w") as errors:
            return self.first.python(
                CAPTION, *arguments, *flags, folder=self._folder, stderr=errors
            )


class Gate:
    """Holds the later photos back in the store, and notes which nodes are waiting for them."""

    def __init__(self):
        self.first_held, self.waiting = PHOTOS, set()

    def is_held(self, client, path):
        number = Path(path).stem
        if held := number.isdigit() and int(number) >= self.first_held:
            self.waiting.add(client)
        return held

    @contextlib.contextmanager
    def closed(self, first_held):
        self.first_held, self.waiting = first_held, set()
        yield
        self.first_held = PHOTOS


def rows_of(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def wait_for(job, is_ready):
    deadline = time.monotonic() + 300  # only turns a hang into a failure
    while not is_ready():
        assert job.poll() is None or is_ready(), Path("errors").read_text()
        assert time.monotonic() < deadline, Path("errors").read_text()
        time.sleep(0.1)


def errors_at_the_end_of(job):
    wait_for(job, lambda: job.poll() is not None)
    errors = Path("errors").read_text()
    print(errors, flush=True)
    assert (job.returncode, "Traceback" in errors) == (1, False)  # one photo is bad
    return errors


def midway(cluster, gate, output):
    """A job that has written rows, and for which both workers hold photos."""
    job = cluster.caption("s3://photos", "--batch-size", 1, "-o", output)
    wait_for(job, lambda: len(gate.waiting) == 2)
    wait_for(job, lambda: Path(output).exists() and Path(output).stat().st_size)
    return job


def failures(gate):
    Path("store/photos/0007.png").write_bytes(b"no photo")
    caption("s3://photos", "--batch-size", 1, "--format", "jsonl", "-o", "alone")
    expected = rows_of("alone")
    assert len({row["path"] for row in expected}) == PHOTOS

    cluster = Cluster(10)
    second = cluster.add_worker(12)
    assert cluster.first.python(WATCHERS_STAY_HERE, cluster.address).wait() == 0
    with gate.closed(48):
        job = midway(cluster, gate, "worker-lost")
        second.kill()
        # As in a long job, the other actor has work left, and the lost rows must not wait for it.
        gate.first_held = 144
        wait_for(job, lambda: Path("worker-lost").read_text().count("\n") >= 128)
    assert errors_at_the_end_of(job).endswith(f"{PHOTOS - 1} done, 1 failed\n")
    assert rows_of("worker-lost") == expected

    third = cluster.add_worker(13)
    with gate.closed(48):
        job = midway(cluster, gate, "head-lost")
        cluster.head.kill()
        errors_at_the_end_of(job)
    assert 0 < len(rows_of("head-lost")) <= 48
    cluster.first.kill()
    third.kill()

    job = Cluster(20).caption("s3://photos", "--batch-size", 1, "-o", "head-lost", "--resume")
    assert errors_at_the_end_of(job).endswith("done earlier\n")
    assert rows_of("head-lost") == expected
    print("Each photo has one row, equal to that of a single process, after either loss.")


def cost(_, counts=(320, 6720), repeats=3):
    """The difference between a long and a short job leaves out the cost of starting."""

    def driver_seconds(count):
        urls = (f"s3://photos/{n % PHOTOS:04}.png" for n in range(count))
        Path("list").write_text("\n".join(urls))
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert cluster.caption("--files-from", "list", "-o", "out", "--force").wait() == 0
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert len(rows_of("out")) == count
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    cluster = Cluster(10)
    cluster.add_worker(12)
    few, many = counts
    each = [(driver_seconds(many) - driver_seconds(few)) / (many - few) for _ in range(repeats)]
    spread = f"{min(each) * 1e3:.2f} to {max(each) * 1e3:.2f}"
    print(f"The driver takes {statistics.median(each) * 1e3:.2f} ms of CPU a photo ({spread}).")


def main():
    scenario = {"failures": failures, "cost": cost}[sys.argv[1]]
    isolate()
    os.environ.pop("RAY_ADDRESS", None)
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # lets the head listen on the bridge
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["GLA_CACHE_DIR"] = folder
        shutil.copytree(BUNDLE, "bundle")
        Path("store").mkdir()
        save_photos("store/photos", PHOTOS)
        gate = Gate()
        with serving_s3(Path("store").absolute(), BRIDGE, gate.is_held):
            scenario(gate)


if __name__ == "__main__":
    main()
