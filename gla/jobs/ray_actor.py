"""What runs in each Ray actor: one captioner."""

import contextlib
import json
import logging
import logging.handlers
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gla.core.search import SearchOptions
from gla.errors import GlaError
from gla.jobs.captioning import caption_paths
from gla.jobs.ray_crashes import caption_block
from gla.jobs.rows import Record, record_of
from gla.runtime.captioner import BundleCaptioner
from gla.runtime.settings import Settings

log = logging.getLogger("gla")


class Task(NamedTuple):
    settings: Settings
    search: SearchOptions
    details: bool


class CaptionActor:
    """Answers each block of paths with one report, in JSON, which keeps any file name whole.

    A report has the block's `records`, an `error` if the whole job must stop, and as `notices` all
    that the actor has logged. Any report may be the first that the driver reads, or be lost.
    """

    def __init__(self, shipped: bytes, task: Task, attempt_log: Any, folder: str) -> None:
        import ray

        self._task, self._attempt_log, self._error = task, attempt_log, ""
        context = ray.get_runtime_context()
        self._tell("placed", context.current_actor, context.get_node_id())
        self._logged = logging.handlers.BufferingHandler(capacity=sys.maxsize)
        log.addHandler(self._logged)
        log.setLevel(logging.INFO)
        with contextlib.suppress(OSError):  # a node that reads only URLs need not have it
            os.chdir(folder)
        try:
            if not self._tell("may_start"):
                raise GlaError("it keeps dying as it opens the model; it may need more memory")
            self._captioner = _open_shipped(shipped, task.settings)
            self._tell("started")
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
        import ray

        return ray.get(getattr(self._attempt_log, method).remote(*arguments))


def _open_shipped(reference: bytes, settings: Settings) -> BundleCaptioner:
    import ray

    with tempfile.TemporaryDirectory(prefix="gla-bundle-") as folder:
        for name, data in ray.get(pickle.loads(reference)).items():
            Path(folder, name).write_bytes(data)
        return BundleCaptioner(folder, settings)
