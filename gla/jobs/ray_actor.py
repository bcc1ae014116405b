"""What runs on the cluster: a captioner in each actor, and one watcher of them all."""

import contextlib
import json
import logging
import logging.handlers
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray

from gla.errors import GlaError
from gla.jobs.captioning import Task, caption_paths
from gla.jobs.ray_crashes import FRUITLESS_ATTEMPTS, AttemptLog, caption_block
from gla.jobs.rows import Record, record_of
from gla.runtime.captioner import BundleCaptioner

log = logging.getLogger("gla")
_OPENING = -1  # the block under which the attempt log counts tries to open the model


class CaptionActor:
    """Answers each block of paths with one report, in JSON, which keeps any file name whole.

    A report has the block's `records`, an `error` if the whole job must stop, and as `notices` all
    that the actor has logged. Any report may be the first that the driver reads, or be lost.
    """

    def __init__(self, shipped: bytes, task: Task, watcher: Any, actors: int, folder: str) -> None:
        self._task, self._watcher, self._error = task, watcher, ""
        context = ray.get_runtime_context()
        self._tell("placed", context.current_actor, context.get_node_id())
        self._logged = logging.handlers.BufferingHandler(capacity=sys.maxsize)
        log.addHandler(self._logged)
        log.setLevel(logging.INFO)
        with contextlib.suppress(OSError):  # a node that reads only URLs need not have it
            os.chdir(folder)
        try:
            if self._tell("begin", _OPENING).count > FRUITLESS_ATTEMPTS * actors:
                raise GlaError("it keeps dying as it opens the model; it may need more memory")
            with tempfile.TemporaryDirectory(prefix="gla-bundle-") as bundle:
                for name, data in ray.get(pickle.loads(shipped)).items():
                    Path(bundle, name).write_bytes(data)
                self._captioner = BundleCaptioner(bundle, task.settings)
            self._tell("finish", _OPENING)
            log.info("running %s", self._captioner.backend)
        except (GlaError, OSError) as error:
            self._error = str(error)

    def __call__(self, block: Any) -> dict[str, list[str]]:
        paths = [os.fsdecode(path) for path in block["path"].to_pylist()]
        records = []
        if not self._error:
            try:
                records = caption_block(block["block"][0].as_py(), paths, self._caption, self._tell)
            except GlaError as error:
                self._error = str(error)
        notices = {notice.getMessage(): notice.levelno for notice in self._logged.buffer}
        report = {"records": records, "notices": notices, "error": self._error}
        return {"report": [json.dumps(report)]}

    def _caption(self, paths: list[str]) -> Iterator[Record]:
        for path, result in caption_paths(self._captioner, paths, self._task.search):
            yield record_of(path, result, details=self._task.details)

    def _tell(self, method: str, *arguments: Any) -> Any:
        return ray.get(getattr(self._watcher, method).remote(*arguments))


class Watcher(AttemptLog):
    """Also ends all actors when one's node is lost, so that the job starts a new dataset.

    Ray would keep the lost blocks until it has room to restart their actor. On a full cluster that
    is when the others run out of work, and until then no later row could be written.
    """

    def __init__(self) -> None:
        super().__init__()
        self._node_of: dict[Any, str] = {}
        threading.Thread(target=self._watch, daemon=True).start()

    def placed(self, actor: Any, node: str) -> None:
        self._node_of[actor] = node

    def has_lost_a_node(self) -> bool:
        in_use = set(self._node_of.copy().values())
        return any(node["NodeID"] in in_use and not node["Alive"] for node in ray.nodes())

    def _watch(self) -> None:
        while True:
            time.sleep(2)
            if self.has_lost_a_node():
                for actor in self._node_of.copy():
                    ray.kill(actor)
