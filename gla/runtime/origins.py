"""Remembering where captions came from, so that they can draw themselves."""

import io
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from PIL import Image

from gla.core.results import Caption, Origin
from gla.photos.pixels import Photo, Pixels

# A notebook shows a few results. A long call should not pay time and memory for the rest.
PREVIEWS_A_CALL = 16


class Origins:
    """Those of one call's photos, in order."""

    def __init__(self, untrained: bool) -> None:
        self._untrained, self._previews_left = untrained, PREVIEWS_A_CALL
        self._files: deque[tuple[str, int] | None] = deque()

    def noting(self, photos: Iterable[Photo]) -> Iterator[Photo]:
        for photo in photos:
            self._files.append(_file_of(photo))
            yield photo

    def of_next(self, pixels: Pixels | str) -> Origin:
        file = self._files.popleft()
        if not isinstance(pixels, Pixels):
            return Origin()
        size = (pixels.width, pixels.height)
        if file:
            return Origin(self._untrained, size, *file)
        self._previews_left -= 1
        preview = as_jpeg(Image.fromarray(pixels.square)) if self._previews_left >= 0 else None
        return Origin(self._untrained, size, preview=preview)


def with_origin(caption: Caption, origin: Origin) -> Caption:
    others = tuple(replace(other, _origin=origin) for other in caption.alternatives)
    return replace(caption, alternatives=others, _origin=origin)


def as_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def _file_of(photo: Photo) -> tuple[str, int] | None:
    if not isinstance(photo, str | os.PathLike):
        return None
    try:
        status, path = os.stat(photo), os.fsdecode(photo)
        absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except (OSError, ValueError):
        return None
    return (absolute, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
