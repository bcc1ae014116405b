"""A caption's photo, small enough to embed."""

import contextlib
import io
import os

from gla.core.results import Origin
from gla.photos.pixels import UnreadablePhoto, load_preview

LONGEST_SIDE = 720


def picture_of(origin: Origin, encoded: bytes | None = None) -> bytes | None:
    """A JPEG, or None if the photo was no file, or the file has gone or changed since."""
    with contextlib.suppress(OSError, UnreadablePhoto):
        is_unchanged = origin.file and os.stat(origin.file).st_mtime_ns == origin.modified
        if photo := origin.file if is_unchanged else encoded:
            load_preview(photo, LONGEST_SIDE).save(jpeg := io.BytesIO(), "JPEG", quality=85)
            return jpeg.getvalue()
    return None
