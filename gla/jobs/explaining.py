"""Writing the --explain page as a job's results go by."""

import logging
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TypeAlias

from gla.core.outputs import check_output_file
from gla.core.results import Backend, Caption, FailedCaption
from gla.explain import markup
from gla.explain.pictures import picture_of
from gla.jobs.sink import text_sink
from gla.jobs.stores import fetch, is_url

log = logging.getLogger("gla")
MAX_PHOTOS = 500
Result: TypeAlias = tuple[str, Caption | FailedCaption]


def explained(
    results: Iterable[Result], page: Path, backend: Backend, *, force: bool
) -> Generator[Result, None, None]:
    """A job that is stopped still leaves a whole page, of the photos so far."""
    count, most_words = 0, 0
    check_output_file(page, force=force)  # again, since opening the model may have taken minutes
    with text_sink(page, "wb") as write:
        write(markup.page_start(backend))
        try:
            for count, (path, result) in enumerate(results, 1):
                if count <= MAX_PHOTOS:
                    write(_card(path, result))
                    most_words = max(most_words, 0 if result.error else len(result.words))
                elif count == MAX_PHOTOS + 1:
                    log.warning("%s shows only the first %d photos", page, MAX_PHOTOS)
                yield path, result
        finally:
            write(markup.page_end(min(count, MAX_PHOTOS), count, most_words))


def _card(path: str, result: Caption | FailedCaption) -> str:
    if isinstance(result, FailedCaption):
        return markup.failure_card(path, str(result.error).removeprefix(f"{path}: "))
    download = fetch(path) if is_url(path) else None
    picture = picture_of(result._origin, download if isinstance(download, bytes) else None)
    return markup.card(result, result._origin, picture, path)
