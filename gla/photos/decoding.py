"""Decoding each format with Pillow.

Pillow's readers are called directly. Image.open would apply Pillow's own pixel limit, which is
under a phone photo's size, and which can be changed only for the whole process.
"""

import contextlib
import importlib
import io
import struct
from collections.abc import Callable
from typing import IO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from gla.photos import hdr, memory, repairs
from gla.photos.formats import MAX_BYTES, UnreadablePhoto, check_size, checked_format

Decoded: TypeAlias = tuple[Image.Image, tuple[int, int]]  # with the picture's full size
Reserve: TypeAlias = Callable[[int], None]  # waits until that many bytes may be used

# The most that a pixel takes on its way to upright RGB, the decoder's own buffers included.
BYTES_A_PIXEL = 10
_BYTES_A_PIXEL_OF = {"TIFF": 16, "WEBP": 24, "AVIF": 24, "HEIC": 24}
_LARGE_FILE_BYTES = 50_000_000
_MOST_PAGES = 16  # that are searched for one that is no thumbnail


class DecoderFailure(UnreadablePhoto):
    """The file is damaged, unless the decoder ran out of memory, which it reports alike."""


def decode(file: IO[bytes], least_side: int, reserve: Reserve) -> Decoded:
    """The first or primary picture. A JPEG may come shrunk, down to `least_side`."""
    format = checked_format(file)
    if (length := file.seek(0, io.SEEK_END)) > _LARGE_FILE_BYTES:
        reserve(memory.DECODING_BYTES)  # some readers copy the file before they tell its size
    try:
        try:
            image, size = _decode(file, format, least_side, reserve)
        except (UnreadablePhoto, MemoryError, _Truncated, Image.DecompressionBombError):
            raise
        except Exception:
            if length > MAX_BYTES:
                raise
            file.seek(0)
            repaired, exif = repairs.without_bad_metadata(original := file.read(), format)
            if repaired == original:
                raise
            image, size = _decode(io.BytesIO(repaired), format, least_side, reserve)
            if exif:
                image.info["exif"] = exif
        hdr.note_colour_codes(image, file, format)
        return image, size
    except (UnreadablePhoto, MemoryError):
        raise
    except Image.DecompressionBombError as error:  # the WebP and GIF readers check for themselves
        raise UnreadablePhoto(
            f"past Pillow's limit for {format}, twice Image.MAX_IMAGE_PIXELS; shrink it first"
        ) from error
    except Exception as error:  # the readers report damage with almost any type
        detail = " ".join(str(error).split()) or repr(error)
        raise (UnreadablePhoto if isinstance(error, _Truncated) else DecoderFailure)(
            f"the {format} file is truncated, damaged or of a rare kind ({detail})"
        ) from error


class _Truncated(Exception):
    def __str__(self) -> str:
        return "it ends before its last pixel"


def _decode(file: IO[bytes], format: str, least_side: int, reserve: Reserve) -> Decoded:
    if format == "HEIC":
        return _decode_heic(file, reserve)
    image = open_image(file, format)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _seek_past_thumbnails(image)
    size = image.size
    check_size(*size)
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        coefficient_bytes = _coefficient_bytes(image, file)
        image.draft(None, (least_side, least_side))
        reserve(coefficient_bytes + _bytes_for(format, image.size))
        try:
            _load_whole(image)
        except (_Truncated, OSError):  # with no end marker, a trailer looks like damage
            del image
            if unended := _decode_unended_jpeg(file, least_side):
                return unended, size
            raise
        return image, size
    reserve(_bytes_for(format, size))
    if isinstance(image, PngImagePlugin.PngImageFile):
        return _decode_png(image, file), size
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        upright = _decode_tiff(image)
        return upright, upright.size
    _load_whole(image)
    return image, size


def open_image(file: IO[bytes], format: str) -> ImageFile.ImageFile:
    """Reads only the header. Not for HEIC."""
    name = "WebP" if format == "WEBP" else format.title()
    reader = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    file.seek(0)
    image: ImageFile.ImageFile = reader(file)
    return image


def _bytes_for(format: str, size: tuple[int, int]) -> int:
    return size[0] * size[1] * _BYTES_A_PIXEL_OF.get(format, BYTES_A_PIXEL)


def _coefficient_bytes(image: JpegImagePlugin.JpegImageFile, file: IO[bytes]) -> int:
    """A JPEG of several scans is held whole, at two bytes a sample, however small it comes out."""
    file.seek(-8 - 2 * image.layers, io.SEEK_CUR)  # to the first scan, if that has every component
    if file.read(2) == b"\xff\xda" and not image.info.get("progressive"):
        return 0
    samples = [across * down for _, across, down, _ in image.layer]
    return 2 * image.width * image.height * sum(samples) // max(*samples, 1)


def _decode_unended_jpeg(file: IO[bytes], least_side: int) -> Image.Image | None:
    """Every pixel is there if it makes no difference what follows the file's last byte."""
    file.seek(0)
    images = []
    for jpeg in repairs.with_two_endings(file.read()):
        image = open_image(io.BytesIO(jpeg), "JPEG")
        image.draft(None, (least_side, least_side))
        _load_whole(image)
        images.append(image)
    return images[0] if images and images[0].tobytes() == images[1].tobytes() else None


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
        raise _Truncated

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


def _seek_past_thumbnails(image: TiffImagePlugin.TiffImageFile) -> None:
    with contextlib.suppress(EOFError):
        for page in range(_MOST_PAGES):
            image.seek(page)
            kind, old_kind = map(
                image.tag_v2.get, (ExifTags.Base.NewSubfileType, ExifTags.Base.SubfileType)
            )
            if not (kind or 0) & 0b101 and old_kind != 2:  # not reduced, and not a mask
                return
    image.seek(0)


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


def _decode_heic(file: IO[bytes], reserve: Reserve) -> Decoded:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise UnreadablePhoto(
            "HEIC needs pillow-heif, which is not installed; install gla with its [heic] extra"
        ) from None
    file.seek(0)
    pictures = pillow_heif.open_heif(file)
    check_size(*pictures.size)
    reserve(_bytes_for("HEIC", pictures.size))
    picture = pictures[pictures.primary_index]
    picture.info.update(exif=None, xmp=None)  # its container has turned it upright
    image = picture.to_pillow()
    return image, image.size
