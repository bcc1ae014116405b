"""Which format a photo file has, by its content, and how large it may be."""

import re
from typing import IO

from PIL import ExifTags

from gla.photos.tiff_tags import tiff_entries

# capi/src/photos/photo.h has the same limits.
MAX_PIXELS = 250_000_000
MAX_SIDE = 1_000_000

SIGNATURE_BYTES = 64
# Pillow reads many more, some through outside programs; a caption service should not.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....)+avi[fs])",
    "HEIC": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
FORMATS = tuple(_SIGNATURES)

RAW = "camera raw"
# Known only so that a user is told what they are.
_UNSUPPORTED_SIGNATURES = {
    RAW: rb"II\*\0....CR\x02|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|....ftypcrx |II....HEAPCCDR|FOVb|\0MRM",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
}
_SENSOR_DATA = ((32803,), (34892,))  # as photometric interpretations: a mosaic, and linear raw


class UnreadablePhoto(Exception):
    """The cause, without the photo's name."""


def format_of(start: bytes) -> str | None:
    """The format of a file that starts with these SIGNATURE_BYTES, if gla reads it."""
    return None if unsupported_format_of(start) else _first_match(_SIGNATURES, start)


def unsupported_format_of(start: bytes) -> str | None:
    return _first_match(_UNSUPPORTED_SIGNATURES, start)


def checked_format(file: IO[bytes]) -> str:
    file.seek(0)
    start = file.read(SIGNATURE_BYTES)
    if not start:
        raise UnreadablePhoto("the file is empty")
    format = format_of(start)
    if other := RAW if format == "TIFF" and _is_raw(file) else unsupported_format_of(start):
        raise UnreadablePhoto(f"it is a {other} file, which gla does not read; export it as JPEG")
    if format is None:
        raise UnreadablePhoto(f"not one of {', '.join(FORMATS)}")
    return format


def check_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise UnreadablePhoto(f"{width} x {height} pixels is no photo")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise UnreadablePhoto(
            f"{width} x {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels, "
            f"or {MAX_SIDE} a side; shrink it first"
        )


def _first_match(signatures: dict[str, bytes], start: bytes) -> str | None:
    return next((name for name, sign in signatures.items() if re.match(sign, start, re.S)), None)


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
