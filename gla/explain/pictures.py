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
        if encoded:
            return _small_jpeg(encoded)
        if origin.file and os.stat(origin.file).st_mtime_ns == origin.modified:
            return _small_jpeg(origin.file)
    return None


def _small_jpeg(photo: bytes | str) -> bytes:
    buffer = io.BytesIO()
    load_preview(photo, LONGEST_SIDE).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
