"""A job on Ray Data. Paths go out in blocks, and rows come back to this process in order.

Import this only after `import_ray`, which sets what Ray reads as it is imported.
"""

import itertools
import json
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import ray.data

from gla.bundle.manifest import MANIFEST, MANIFEST_CHECKSUM
from gla.bundle.reader import Bundle
from gla.errors import GlaError, one_line
from gla.jobs.captioning import Task
from gla.jobs.inputs import PathGroups
from gla.jobs.ray_actor import CaptionActor, Watcher
from gla.jobs.ray_session import ray_session
from gla.jobs.rows import Record, Rows
from gla.runtime.settings import CPU_BATCH, GPU_BATCH, Settings

log = logging.getLogger("gla")
CPUS_AN_ACTOR = 2
BATCHES_A_BLOCK = 8  # a block is what a dead worker loses
PATHS_A_DATASET = 1_000_000  # a longer job runs as several, which bounds this process's memory


class Pool(NamedTuple):
    actors: int
    cpus: int  # of each
    gpus: int

    def __str__(self) -> str:
        each = f"{self.cpus} CPU{'s' * (self.cpus > 1)}" + " and a GPU" * self.gpus
        return f"{self.actors} actor{'s' * (self.actors > 1)} with {each}"


def plan_pool(nodes: list[dict[str, float]], settings: Settings, actors: int | None) -> Pool:
    """Fill the cluster, whose `nodes` are given by their resources. `actors` may ask it to grow."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    if settings.needs_gpu or (settings.may_use_gpu and any(gpus for _, gpus in sizes)):
        cpus_a_gpu = min((cpus // gpus for cpus, gpus in sizes if gpus), default=1)
        each, gpu = settings.threads or max(cpus_a_gpu, 1), 1
        room = sum(min(gpus, cpus // each) for cpus, gpus in sizes)
    else:
        smallest = min((cpus for cpus, _ in sizes if cpus), default=CPUS_AN_ACTOR)
        each, gpu = settings.threads or min(smallest, CPUS_AN_ACTOR), 0
        room = sum(cpus // each for cpus, _ in sizes)
    if not (actors or room):
        raise GlaError(
            f"no node of the Ray cluster has room for {Pool(1, each, gpu)}; change --device or "
            "--threads, or pass --actors if the cluster adds nodes on demand"
        )
    if actors and actors > room:
        log.warning("the Ray cluster has room for %d of %d actors until it grows", room, actors)
    return Pool(actors or room, each, gpu)


def caption_on_ray(
    bundle: Bundle, task: Task, address: str, actors: int | None, photos: PathGroups
) -> Rows:
    paths = itertools.chain.from_iterable(photos)
    if not (some := list(itertools.islice(paths, PATHS_A_DATASET))):
        return
    with ray_session(address):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        pool = plan_pool(nodes, settings := task.settings, actors)
        log.info("on Ray: up to %s each", pool)
        batch_size = settings.batch_size or (GPU_BATCH if pool.gpus else CPU_BATCH)
        device = settings.device if pool.gpus else "cpu"
        settings = replace(settings, device=device, batch_size=batch_size, threads=pool.cpus)
        shipped, task = _ship(bundle), task._replace(settings=settings)
        heard: set[str] = set()
        while some:
            watcher, answered = _start_watcher(), 0
            arguments = (shipped, task, watcher, pool.actors, os.getcwd())
            try:
                for report in _reports(some, pool, batch_size, arguments):
                    yield from _rows_of(report, heard)
                    answered += len(report["records"])
            except ray.exceptions.RayError as error:
                if not ray.get(watcher.has_lost_a_node.remote()):
                    raise GlaError(f"the Ray job failed: {one_line(error)[-400:]}") from error
                log.warning("a Ray node was lost; its photos will run on the others")
            some = some[answered:] or list(itertools.islice(paths, PATHS_A_DATASET))


def _ship(bundle: Bundle) -> bytes:
    """Nodes get the bundle through the object store, so they need no copy of their own."""
    names = (MANIFEST, MANIFEST_CHECKSUM, *bundle.manifest.files)
    reference = ray.put({name: np.fromfile(bundle.folder / name, np.uint8) for name in names})
    bundle.wait_until_verified()  # those were the files whose fingerprint the job records
    # Pickling pins the object while this process is connected, so a restarted actor finds it too.
    return bytes(ray.cloudpickle.dumps(reference))


def _start_watcher() -> Any:
    """On this node, whose loss would end the job anyway. Ray would ignore a soft affinity."""
    node = ray.get_runtime_context().get_node_id()
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
    return ray.remote(Watcher).options(scheduling_strategy=here, **options).remote()


def _reports(
    paths: list[str], pool: Pool, batch: int, arguments: tuple[Any, ...]
) -> Iterator[dict[str, Any]]:
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False

    size = batch * min(BATCHES_A_BLOCK, math.ceil(len(paths) / batch / pool.actors))
    blocks = []
    for start in range(0, len(paths), size):
        names = [os.fsencode(path) for path in paths[start : start + size]]
        blocks.append(pyarrow.table({"path": names, "block": [start] * len(names)}))
    actors = min(pool.actors, len(blocks))
    # Ray retries a dead worker's blocks for ever; the attempt log sees to it that this ends.
    reports = ray.data.from_blocks(blocks).map_batches(
        CaptionActor,
        fn_constructor_args=arguments,
        batch_size=size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors, initial_size=actors),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    for block in reports.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from map(json.loads, block["report"].to_pylist())


def _rows_of(report: dict[str, Any], heard: set[str]) -> Iterator[Record]:
    for notice, level in report["notices"].items():
        if notice not in heard:  # every actor says much the same
            heard.add(notice)
            log.log(level, "%s", notice)
    if report["error"]:
        raise GlaError(f"on a Ray worker: {report['error']}")
    yield from report["records"]
