"""Which format a photo file has, by its content, and decoding each one.

Pillow's readers are called directly. Image.open would apply Pillow's own pixel limit, which is
under a phone photo's size, and which can be changed only for the whole process.
"""

import contextlib
import importlib
import io
import re
import struct
import zlib
from typing import IO

import numpy as np
from PIL import Image, ImageFile, PngImagePlugin, TiffImagePlugin

# capi/src/photo.h has the same limits.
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


class UnreadablePhoto(Exception):
    """The cause, without the photo's name."""


def format_of(start: bytes) -> str | None:
    """The format of a file that starts with these SIGNATURE_BYTES, if gla reads it."""
    return next((name for name, sign in _SIGNATURES.items() if re.match(sign, start, re.S)), None)


def check_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise UnreadablePhoto(f"{width} x {height} pixels is no photo")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise UnreadablePhoto(
            f"{width} x {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels, "
            f"or {MAX_SIDE} a side; shrink it first"
        )


def decode(file: IO[bytes], least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The first or primary picture, and its full size: a JPEG may be shrunk to `least_side`."""
    start = file.read(SIGNATURE_BYTES)
    if not start:
        raise UnreadablePhoto("the file is empty")
    if (format := format_of(start)) is None:
        raise UnreadablePhoto(f"not one of {', '.join(FORMATS)}")
    if not file.seekable():
        file = io.BytesIO(start + file.read())
    file.seek(0)
    try:
        if format == "HEIC":
            return _decode_heic(file)
        try:
            return _decode(file, format, least_side)
        except (SyntaxError, ValueError):
            if format != "PNG":
                raise
            return _decode(_without_bad_metadata(file), format, least_side)
    except (UnreadablePhoto, MemoryError):
        raise
    except Image.DecompressionBombError as error:  # the WebP and GIF readers check for themselves
        raise UnreadablePhoto(
            f"past Pillow's limit for {format}, twice Image.MAX_IMAGE_PIXELS; shrink it first"
        ) from error
    except Exception as error:  # the readers report damage with almost any type
        detail = " ".join(str(error).split()) or repr(error)
        raise UnreadablePhoto(
            f"the {format} file is truncated, damaged or of a rare kind ({detail})"
        ) from error


def _decode(file: IO[bytes], format: str, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    name = "WebP" if format == "WEBP" else format.title()
    image = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(file)
    size = image.size
    check_size(*size)
    if format == "JPEG":
        image.draft(None, (least_side, least_side))
        _load_whole(image)
        return image, size
    if format == "PNG":
        return _decode_png(image, file), size
    if format == "TIFF":
        image = _decode_tiff(image)
    else:
        _load_whole(image)
    return image, image.size


def _load_whole(image: ImageFile.ImageFile) -> None:
    """Load, and fail on a truncated file even if the host has set LOAD_TRUNCATED_IMAGES."""

    def read_or_fail(count: int) -> bytes:
        assert image.fp is not None
        with contextlib.suppress(IndexError, struct.error):
            if isinstance(image, PngImagePlugin.PngImageFile):
                data = type(image).load_read(image, count)
            else:
                data = image.fp.read(count)
            if data:
                return data
        raise EOFError("it ends before its last pixel")

    vars(image)["load_read"] = read_or_fail
    try:
        image.load()
    finally:
        del vars(image)["load_read"]  # a cycle would keep the pixels until the next collection


def _decode_png(image: PngImagePlugin.PngImageFile, file: IO[bytes]) -> Image.Image:
    """Pillow brings most depths to 8 bits, and leaves the transparent colour at the file's."""
    layout = image.tile[0].args if image.tile else None
    _load_whole(image)
    if layout == "LA;16B":
        return image.convert("LA")  # it is read as RGBA, which a grey profile would not fit
    if (key := image.info.get("transparency")) is None:
        return image
    if layout in ("L;2", "L;4"):
        top = 3 if layout == "L;2" else 15
        image.info["transparency"] = (key & top) * (255 // top)
    elif layout == "RGB;16B":
        file.seek(0)
        low_bytes = PngImagePlugin.PngImageFile(file)
        low_bytes.tile = [tile._replace(args="RGB;16L") for tile in low_bytes.tile]
        high, low = np.divmod(key, 256)
        opaque = ((np.asarray(image) != high) | (np.asarray(low_bytes) != low)).any(axis=2)
        del image.info["transparency"]
        image.putalpha(Image.fromarray(opaque))
    return image


def _without_bad_metadata(png: IO[bytes]) -> IO[bytes]:
    """Pillow refuses a whole PNG over one optional chunk that is damaged or unpacks past 1 MB."""
    png.seek(0)
    data = png.read()
    kept, start = io.BytesIO(), 8
    kept.write(data[:start])
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        chunk = data[start : start + length + 12]
        start += len(chunk)
        if kind[:1].isupper() or _is_good_metadata(kind, chunk):
            kept.write(chunk)
    kept.seek(0)
    return kept


def _is_good_metadata(kind: bytes, chunk: bytes) -> bool:
    if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    if kind in (b"zTXt", b"iTXt", b"iCCP"):
        try:
            PngImagePlugin.PngStream(io.BytesIO(chunk[8:])).call(kind, 0, len(chunk) - 12)
        except (SyntaxError, ValueError):
            return False
    return True


def _decode_tiff(image: TiffImagePlugin.TiffImageFile) -> Image.Image:
    tags = image.tag_v2
    stored_size = tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]
    image.im = Image.new(image.mode, stored_size, None).im  # or the reader applies Pillow's limit
    for i, tile in enumerate(image.tile):
        # Pillow would take uncompressed planes of 16 bits for planes of 8.
        if tile.codec_name == "raw" and isinstance(tile.args, tuple) and len(image.getbands()) > 1:
            plane, *rest = tile.args
            if len(plane) == 1 and tags[TiffImagePlugin.BITSPERSAMPLE][0] == 16:
                plane += ";16B" if tags.prefix == b"MM" else ";16L"
                image.tile[i] = tile._replace(args=(plane, *rest))
    _load_whole(image)  # which also turns it upright
    if not image.mode.startswith("I;16"):
        return image
    # Pillow hands these over as they are stored.
    levels = np.asarray(image)
    if tags[TiffImagePlugin.BITSPERSAMPLE][0] == 12:
        levels = levels << 4 | levels >> 8
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:  # white is zero
        levels = ~levels
    grey = Image.fromarray(levels)
    grey.info["icc_profile"] = image.info.get("icc_profile")
    return grey


def _decode_heic(file: IO[bytes]) -> tuple[Image.Image, tuple[int, int]]:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise UnreadablePhoto(
            "HEIC needs pillow-heif, which is not installed; install gla with its [heic] extra"
        ) from None
    pictures = pillow_heif.open_heif(file)
    check_size(*pictures.size)
    image = pictures[pictures.primary_index].to_pillow()  # upright, with its EXIF saying so
    return image, image.size
