"""Files whose pixels are all there, but that Pillow refuses as they are."""

import io
import re
import struct
import zlib
from collections.abc import Iterator

from PIL import ExifTags, PngImagePlugin

from gla.photos.tiff_tags import tiff_entries

_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # the end, or one that has a length
_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]|\Z")  # any marker but a restart
_END, _SCAN = 0xD9, 0xDA
_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA)
# The segments that decide the colours, if they are whole, and XMP, which Pillow only stores.
_SOUND_JPEG_METADATA = re.compile(
    rb"JFIF.{10}|Adobe.{7}|ICC_PROFILE\0..|http://ns\.adobe\.com/xap/1\.0/\0", re.S
)
# Compressed data with no marker in it, and then more of that after each restart marker.
_NOISE = bytes(number * 151 % 255 for number in range(1, 4096))
_NOISY_ENDING = _NOISE + b"".join(bytes((0xFF, 0xD0 + n)) + _NOISE for n in range(8))
_PNG_CHUNKS_OF_PIXELS = (b"tRNS", b"acTL", b"fcTL", b"fdAT")
_TIFF_METADATA = (
    ExifTags.Base.XResolution,
    ExifTags.Base.YResolution,
    ExifTags.Base.ResolutionUnit,
    ExifTags.Base.XMLPacket,
    ExifTags.IFD.Exif,
    ExifTags.IFD.GPSInfo,
    ExifTags.IFD.Interop,
)
_PRIVATE_TIFF_TAG = b"\xfe\xfe"  # in either byte order


def without_bad_metadata(file: bytes, format: str) -> tuple[bytes, bytes]:
    """A copy without what Pillow may trip over, and any EXIF in that, for its orientation."""
    if format == "JPEG":
        return _plain_jpeg(file)
    if format == "PNG":
        return _plain_png(file), b""
    if format == "TIFF":
        return _plain_tiff(file), b""
    if format == "AVIF":  # a reader passes over an item whose type it does not know
        return re.sub(rb"(?s)(infe.{8,10})Exif", rb"\1free", file), b""
    return file, b""


def with_two_endings(jpeg: bytes) -> Iterator[bytes]:
    """A JPEG that lacks its end marker, ended at once and after noise. Neither if it lacks a scan.

    A trailer, such as a phone's video, is cut off. capi/src/photos/jpeg.cpp does the same.
    """
    missing, is_progressive = set(), False  # each component's coefficients that lack a last bit
    for marker, start, end in _jpeg_segments(jpeg):
        data = jpeg[start + 4 : end]
        if marker in _FRAMES + _PROGRESSIVE_FRAMES:
            missing = {(component, k) for component in data[6::3] for k in range(64)}
            is_progressive = marker in _PROGRESSIVE_FRAMES
        elif marker == _SCAN and missing and len(data) >= 6:
            first, last, bits = data[-3:] if is_progressive else (0, 63, 0)
            if bits & 15 == 0:
                missing -= {(c, k) for c in data[1:-3:2] for k in range(first, last + 1)}
            if not missing:
                whole = jpeg[: next(_AFTER_SCAN.finditer(jpeg, end)).start()].rstrip(b"\xff")
                for ending in (b"", _NOISY_ENDING):
                    yield whole + ending + bytes((0xFF, _END))
                return


def _jpeg_segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each whole segment. Compressed data lies between them."""
    end = 0
    while (found := _JPEG_MARKER.search(jpeg, end)) and (marker := found[0][1]) != _END:
        end = found.end() + max(2, int.from_bytes(jpeg[found.end() : found.end() + 2]))
        if end <= len(jpeg):
            yield marker, found.start(), end


def _plain_jpeg(jpeg: bytes) -> tuple[bytes, bytes]:
    kept, exif, position = [], b"", 0
    for marker, start, end in _jpeg_segments(jpeg):
        if 0xE0 <= marker <= 0xEF and not _SOUND_JPEG_METADATA.match(jpeg, start + 4, end):
            kept.append(jpeg[position:start])
            position = end
            if not exif and jpeg.startswith(b"Exif\0\0", start + 4):
                exif = jpeg[start + 4 : end]
    return b"".join([*kept, jpeg[position:]]), exif


def _plain_png(png: bytes) -> bytes:
    """Without the optional chunks that are damaged, or that unpack past Pillow's 1 MB."""
    kept, start = [png[:8]], 8
    while start + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        chunk = png[start : start + length + 12]
        start += len(chunk)
        if kind[:1].isupper() or _is_sound_chunk(kind, chunk):
            kept.append(chunk)
    return b"".join(kept)


def _is_sound_chunk(kind: bytes, chunk: bytes) -> bool:
    if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    try:
        if kind not in _PNG_CHUNKS_OF_PIXELS:  # those cannot be read on their own
            PngImagePlugin.PngStream(io.BytesIO(chunk[8:])).call(kind, 0, len(chunk) - 12)
    except Exception:
        return False
    return True


def _plain_tiff(tiff: bytes) -> bytes:
    """The first picture's metadata tags get a number that no reader knows."""
    plain = bytearray(tiff)
    for position, tag, _ in tiff_entries(io.BytesIO(tiff)):
        if tag in _TIFF_METADATA:
            plain[position : position + 2] = _PRIVATE_TIFF_TAG
    return bytes(plain)
