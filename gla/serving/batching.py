"""Requests that wait at the same time share the captioner's batches."""

import asyncio
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from gla.core.results import Caption, FailedCaption
from gla.errors import PhotoError
from gla.runtime.captioner import BundleCaptioner


class Batcher:
    def __init__(self, captioner: BundleCaptioner, search: dict[str, Any]) -> None:
        self._captioner, self._search = captioner, asdict(captioner.search_options(**search))
        self._waiting: deque[tuple[bytes, Future[Caption | FailedCaption]]] = deque()
        self._worker = ThreadPoolExecutor(1, "gla-batches")

    async def caption(self, photo: bytes) -> Caption:
        future: Future[Caption | FailedCaption] = Future()
        self._waiting.append((photo, future))
        self._worker.submit(self._caption_waiting)
        result = await asyncio.wrap_future(future)
        if isinstance(result, FailedCaption):  # whose message starts with its place in the batch
            raise PhotoError(f"the image: {str(result.error).partition(': ')[2]}")
        return result

    def _caption_waiting(self) -> None:
        taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
        photos = {future: photo for photo, future in taken if future.set_running_or_notify_cancel()}
        try:
            results = self._captioner.caption_iter(photos.values(), **self._search)
            for future, result in zip(photos, results, strict=True):
                future.set_result(result)
        except Exception as error:
            for future in photos:
                if not future.done():
                    future.set_exception(error)
