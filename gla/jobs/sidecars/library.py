"""Which photos of a library need a caption, and writing their sidecars."""

import errno
from collections.abc import Iterable, Iterator
from pathlib import Path

from gla.core.outputs import is_read_only, replacing
from gla.jobs.inputs import Claim
from gla.jobs.progress import Progress
from gla.jobs.rows import Record
from gla.jobs.sidecars.merging import XmpSidecar
from gla.jobs.sidecars.text import TextSidecar
from gla.jobs.sink import writing
from gla.photos.formats import UnreadablePhoto

KINDS: dict[str, type[TextSidecar | XmpSidecar]] = {"txt": TextSidecar, "xmp": XmpSidecar}
_FINISHED = "had a sidecar"


class _FinishedMeanwhile(Exception):
    """Another run, or a person, saved the sidecar while its photo was being captioned."""


class Sidecars:
    def __init__(self, kind: str, progress: Progress, *, force: bool, min_confidence: float | None):
        self._kind, self._fail, self._counts = KINDS[kind], progress.fail, progress.others
        self._force, self._min_confidence = force, min_confidence or 0

    def remaining(self, photos: Iterable[str], claim: Claim) -> Iterator[str]:
        """Those that need a caption. One that is given twice comes once."""
        for photo in photos:
            try:
                if not self._needs_caption(Path(photo), claim):
                    continue
            except UnreadablePhoto:
                pass  # it fails as it is captioned, and so gets a row
            except (ValueError, OSError) as error:
                self._fail(_failure(photo, error))
                continue
            yield photo

    def written(self, rows: Iterable[Record]) -> Iterator[Record]:
        for row in rows:
            if "error" not in row and (row["confidence"] or 0) < self._min_confidence:
                self._counts["under --min-confidence got no sidecar"] += 1
            elif "error" not in row:
                try:
                    self._write(Path(photo := row["path"]), row)
                except _FinishedMeanwhile:
                    self._counts[_FINISHED] += 1
                    continue
                except (ValueError, OSError, UnreadablePhoto) as error:
                    row = {"path": photo, "error": _failure(photo, error)}
            yield row

    def _needs_caption(self, photo: Path, claim: Claim) -> bool:
        if not photo.is_file():
            raise ValueError("no such local file, so it can have no sidecar")
        if (path := self._kind.path_of(photo)) == photo:
            raise ValueError("its sidecar would be the photo itself; rename it")
        if other := claim(path.parent.resolve() / path.name, photo.name):
            if other != photo.name:
                raise ValueError(f"it would share {path} with {other}; rename one")
            return False
        sidecar = self._kind(photo, path)
        wants_caption = sidecar.wants_caption(force=self._force)
        if not (wants_caption or sidecar.is_changed):
            self._counts[_FINISHED] += 1
        elif is_read_only(path) or (path.is_symlink() and not path.exists()):
            self._counts["had a read-only sidecar"] += 1
        elif wants_caption:
            return True
        else:
            self._write(photo, None)
            self._counts["had a sidecar that was brought up to date"] += 1
        return False

    def _write(self, photo: Path, row: Record | None) -> None:
        with replacing(path := self._kind.path_of(photo)) as file:
            sidecar = self._kind(photo, path)  # again, now that other runs must wait
            if row and not sidecar.wants_caption(force=self._force):
                raise _FinishedMeanwhile
            if row:
                sidecar.add(row)
            sidecar.save(file)


def _failure(photo: str, error: Exception) -> str:
    """A photo whose sidecar cannot be written fails alone, unless the disk takes no more."""
    if not isinstance(error, OSError):
        return f"{photo}: {error}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        with writing(f"the sidecar of {photo}"):
            raise error
    return f"{photo}: cannot update {error.filename or 'its sidecar'}: {error.strerror}"
