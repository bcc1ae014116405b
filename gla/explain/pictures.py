"""A caption's photo, small enough to embed."""

import contextlib
import os

from gla.core.results import Origin
from gla.photos.pixels import UnreadablePhoto, load_preview
from gla.runtime.origins import as_jpeg

LONGEST_SIDE = 720


def picture_of(origin: Origin, encoded: bytes | None = None) -> bytes | None:
    """A JPEG, or None if no preview was kept, or the file has gone or changed since."""
    with contextlib.suppress(OSError, UnreadablePhoto):
        if encoded:
            return as_jpeg(load_preview(encoded, LONGEST_SIDE))
        if origin.file and os.stat(origin.file).st_mtime_ns == origin.modified:
            return as_jpeg(load_preview(origin.file, LONGEST_SIDE))
    return origin.preview
