"""Writing the --explain page as a job's results go by."""

import logging
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TypeAlias

from gla.core.files import check_own_file
from gla.core.results import Backend, Caption, FailedCaption
from gla.errors import GlaError
from gla.explain import markup
from gla.explain.pictures import picture_of
from gla.jobs.sink import file_sink
from gla.jobs.stores import fetch, is_url

log = logging.getLogger("gla")
MAX_PHOTOS = 500
_PAGE_SIGNATURE = rb"<!doctype html>.*<title>What each word looked at</title>"
Result: TypeAlias = tuple[str, Caption | FailedCaption]


def check_page(page: Path, *, force: bool) -> None:
    check_own_file(page, kind="page", signature=_PAGE_SIGNATURE)
    if page.is_file() and not force:
        raise GlaError(f"{page} already exists; pass --force to replace it")


def explained(
    results: Iterable[Result], page: Path, backend: Backend, *, force: bool
) -> Generator[Result, None, None]:
    """A job that is stopped still leaves a whole page, of the photos so far."""
    count, most_words = 0, 0
    check_page(page, force=force)  # again, since opening the model may have taken minutes
    with file_sink(page, page) as out:
        out.write(markup.page_start(backend))
        try:
            for count, (path, result) in enumerate(results, 1):
                if count <= MAX_PHOTOS:
                    out.write(_card(path, result))
                    most_words = max(most_words, 0 if result.error else len(result.words))
                elif count == MAX_PHOTOS + 1:
                    log.warning("%s shows only the first %d photos", page, MAX_PHOTOS)
                yield path, result
        finally:
            out.write(markup.page_end(min(count, MAX_PHOTOS), count, most_words))


def _card(path: str, result: Caption | FailedCaption) -> str:
    if isinstance(result, FailedCaption):
        return markup.failure_card(path, str(result.error).removeprefix(f"{path}: "))
    download = fetch(path) if is_url(path) else None
    picture = picture_of(result._origin, download if isinstance(download, bytes) else None)
    return markup.card(result, result._origin, picture, path)
