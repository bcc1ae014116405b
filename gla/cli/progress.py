"""A job's progress on stderr: each failure, a bar on a terminal, and the closing count."""

import contextlib
import itertools
import logging
import sys
import time
from collections.abc import Iterable, Iterator

import click

from gla.jobs.formats import printable
from gla.jobs.rows import Row

log = logging.getLogger("gla")
_REDRAW_SECONDS = 0.1
_ERASE_LINE = "\r\033[K"


class Progress:
    def __init__(self) -> None:
        self.done = self.failed = 0

    def __str__(self) -> str:
        return f"{self.done:,} done, {self.failed:,} failed"

    def fail(self, message: str) -> None:
        log.error("Error: %s", printable(message))
        self.failed += 1

    def counting(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A caption counts once its reader has asked for the next, and so has written it."""
        for path, result in rows:
            if result.error:
                self.fail(result.error)
            yield path, result
            self.done += not result.error

    @contextlib.contextmanager
    def bar(
        self, rows: Iterable[Row], total: int | None, *, among_results: bool
    ) -> Iterator[Iterator[Row]]:
        """The bar makes way for each notice and, if they share its terminal, for each result."""
        bar = click.progressbar(
            itertools.repeat(None),  # of no known length, unless `total` gives one
            total,
            show_pos=True,
            show_percent=total is not None,
            item_show_func=lambda _: f"{self.failed:,} failed" if self.failed else None,
            file=sys.stderr,
            width=24,
        )
        next_redraw = 0.0

        def erase(_: object = None) -> bool:
            nonlocal next_redraw
            next_redraw = 0.0
            click.echo(_ERASE_LINE, err=True, nl=False)
            return True

        def advancing() -> Iterator[Row]:
            nonlocal next_redraw
            for count, row in enumerate(rows, 1):
                if among_results:
                    erase()
                yield row
                if time.monotonic() >= next_redraw or count == total:
                    next_redraw = time.monotonic() + _REDRAW_SECONDS
                    bar.update(count - bar.pos)

        with bar:
            log.addFilter(erase)
            try:
                yield advancing()
            finally:
                log.removeFilter(erase)
