"""Paths to results in one process. A Ray actor runs this too, so both give the same rows."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import NamedTuple

from gla.core.results import Caption, FailedCaption
from gla.core.search import SearchOptions
from gla.errors import PhotoError
from gla.jobs.stores import fetch, is_url
from gla.photos.pixels import UnreadablePhoto
from gla.runtime.captioner import BundleCaptioner
from gla.runtime.settings import Settings

DOWNLOADS_AT_ONCE = 16


class Task(NamedTuple):
    settings: Settings
    search: SearchOptions
    details: bool  # whether rows have them, which sidecars need for the keywords and confidence


def caption_paths(
    captioner: BundleCaptioner, paths: Iterable[str], search: SearchOptions
) -> Iterator[tuple[str, Caption | FailedCaption]]:
    in_flight: deque[tuple[str, UnreadablePhoto | None]] = deque()

    def photos() -> Iterator[str | bytes]:
        for path, photo in _with_downloads(paths):
            in_flight.append((path, photo if isinstance(photo, UnreadablePhoto) else None))
            yield b"" if isinstance(photo, UnreadablePhoto) else photo  # fails, and keeps its place

    for result in captioner.caption_iter(photos(), **asdict(search)):
        path, failed_download = in_flight.popleft()
        if result.error and is_url(path):  # the captioner knew its bytes only as "photo N"
            cause = failed_download or str(result.error).partition(": ")[2]
            result = FailedCaption(PhotoError(f"{path}: {cause}"))
        yield path, result


def _with_downloads(paths: Iterable[str]) -> Iterator[tuple[str, str | bytes | UnreadablePhoto]]:
    for are_urls, run in itertools.groupby(paths, is_url):
        if not are_urls:
            yield from ((path, path) for path in run)
            continue
        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            downloads = ((url, pool.submit(fetch, url)) for url in run)
            ahead = deque(itertools.islice(downloads, DOWNLOADS_AT_ONCE))
            while ahead:
                url, download = ahead.popleft()
                yield url, download.result()
                ahead.extend(itertools.islice(downloads, 1))
