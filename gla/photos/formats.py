"""Which photo files are refused, by their format or their size."""

import io
from typing import IO

from PIL import ExifTags

from gla.core.photo_formats import FORMATS, RAW, SIGNATURE_BYTES, format_of
from gla.photos.tiff_tags import tiff_entries

# capi/src/photos/photo.h has the same limits.
MAX_PIXELS = 250_000_000
MAX_SIDE = 1_000_000
MAX_BYTES, MAX_UNCOMPRESSED_BYTES = 500_000_000, 4_000_000_000

_SENSOR_DATA = ((32803,), (34892,))  # as photometric interpretations: a mosaic, and linear raw


class UnreadablePhoto(Exception):
    """The cause, without the photo's name."""


def checked_format(file: IO[bytes]) -> str:
    file.seek(0)
    start = file.read(SIGNATURE_BYTES)
    if not start:
        raise UnreadablePhoto("the file is empty")
    if (format := format_of(start)) is None:
        raise UnreadablePhoto(f"not one of {', '.join(FORMATS)}")
    if format == "TIFF" and _is_raw(file):
        format = RAW
    if format not in FORMATS:
        raise UnreadablePhoto(f"it is a {format} file, which gla does not read; export it as JPEG")
    check_length(file.seek(0, io.SEEK_END), format)
    return format


def check_length(length: int, format: str) -> None:
    limit = MAX_UNCOMPRESSED_BYTES if format in ("TIFF", "BMP") else MAX_BYTES
    if length > limit:
        raise UnreadablePhoto(
            f"the file is past the limit of {limit // 10**6} MB for {format}; save a smaller copy"
        )


def check_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise UnreadablePhoto(f"{width} x {height} pixels is no photo")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise UnreadablePhoto(
            f"{width} x {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels, "
            f"or {MAX_SIDE} a side; shrink it first"
        )


def _is_raw(tiff: IO[bytes]) -> bool:
    """Most raw files are TIFFs whose first picture is only a small preview."""

    def tags_at(directory: int | None) -> dict[int, tuple[int, ...]]:
        return {entry.tag: entry.values for entry in tiff_entries(tiff, directory)}

    first = tags_at(None)
    return ExifTags.Base.DNGVersion in first or any(
        tags.get(ExifTags.Base.PhotometricInterpretation) in _SENSOR_DATA
        or tags.get(ExifTags.Base.ImageWidth, ()) > first.get(ExifTags.Base.ImageWidth, ())
        for tags in (first, *map(tags_at, first.get(ExifTags.Base.SubIFDs, ())))
    )
