"""A job's progress on stderr: each failure, a bar on a terminal, and the closing count."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator

from gla.jobs.formats import printable
from gla.jobs.rows import Record, Rows

log = logging.getLogger("gla")


class Progress:
    def __init__(self) -> None:
        self.done = self.failed = 0
        self.others = Counter[str]()  # photos by what became of them, such as "done earlier"

    def __str__(self) -> str:
        return f"{self.done:,} done, {self.failed:,} failed"

    def summary(self) -> str:
        others = (f"{count:,} {what}" for what, count in sorted(self.others.items()) if count)
        return "; ".join([str(self), *others])

    def fail(self, message: str) -> None:
        log.error("Error: %s", printable(message))
        self.failed += 1

    def counting(self, rows: Iterable[Record]) -> Iterator[Record]:
        """A caption counts once its reader has asked for the next, and so has written it."""
        for row in rows:
            if "error" in row:
                self.fail(row["error"])
            yield row
            self.done += "error" not in row

    def with_bar(self, rows: Iterable[Record], total: int | None, *, among_results: bool) -> Rows:
        """The bar makes way for each notice and, if they share its terminal, for each result."""
        from tqdm.contrib.logging import tqdm_logging_redirect  # it is slow to import

        with tqdm_logging_redirect(total=total, unit=" photos", loggers=[log]) as bar:
            for row in rows:
                with bar.external_write_mode() if among_results else contextlib.nullcontext():
                    yield row
                bar.set_postfix_str(f"{self.failed:,} failed" if self.failed else "", refresh=False)
                bar.update()
