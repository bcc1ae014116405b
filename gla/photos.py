"""Files, bytes and arrays to upright RGB pixels, for training, reference and runtime alike.

A change to the pixels needs a new PREPROCESSING in gla/version.py.
"""

import io
import os
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

Photo: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray
)

# Pillow reads many more, some through outside programs; a caption service should not.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")

_QUARTER_TURNS = (5, 6, 7, 8)
_SRGB = ImageCms.createProfile("sRGB")
_MODE_OF_COLOUR_SPACE = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}


class UnreadablePhoto(Exception):
    """The cause, without the photo's name."""


class Pixels(NamedTuple):
    square: NDArray[np.uint8]  # [S, S, 3]
    width: int  # of the upright photo, before resizing
    height: int


def load_pixels(photo: Photo, size: int) -> Pixels:
    """Decode `photo`, turn it upright, bring it to sRGB over white and resize it to a square."""
    try:
        if isinstance(photo, np.ndarray):
            return _resize(_image_from_array(photo), size)
        if isinstance(photo, Image.Image):
            return _resize(photo, size)
        if isinstance(photo, bytes | bytearray | memoryview):
            return _decode(io.BytesIO(photo), size)
        if isinstance(photo, str | os.PathLike):
            with open(photo, "rb") as file:
                return _decode(file, size)
    except UnidentifiedImageError:
        raise UnreadablePhoto(f"empty, or not one of {', '.join(FORMATS)}") from None
    except OSError as error:
        raise UnreadablePhoto(error.strerror or str(error)) from error
    except Exception as error:  # Pillow's readers report damage with almost any type
        raise UnreadablePhoto(str(error) or repr(error)) from error
    raise UnreadablePhoto(
        f"a {type(photo).__name__} is no photo; pass a path, bytes, a PIL image or a uint8 array"
    )


def _decode(file: io.BufferedIOBase, size: int) -> Pixels:
    with Image.open(file, formats=FORMATS) as image:  # type: ignore[arg-type]
        width, height = image.size
        image.draft(None, (2 * size, 2 * size))
        if image.size == (width, height):
            return _resize(image, size)
        if image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
            width, height = height, width
        return Pixels(_resize(image, size).square, width, height)


def _image_from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8:
        raise UnreadablePhoto(
            f"the range of a {array.dtype} array is unknown; convert it to uint8, 0 to 255"
        )
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UnreadablePhoto(
            f"an array must be [height, width] or [height, width, 1, 3 or 4], not {array.shape}"
        )
    return Image.fromarray(np.ascontiguousarray(array))


def _resize(image: Image.Image, size: int) -> Pixels:
    upright = _to_srgb_over_white(ImageOps.exif_transpose(image))
    square = upright.resize((size, size), Image.Resampling.LANCZOS)
    return Pixels(np.asarray(square), upright.width, upright.height)


def _to_srgb_over_white(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode == "F":
        raise UnreadablePhoto("the range of floating-point pixels is unknown; save 8 or 16 bits")
    if image.mode.startswith("I"):
        image = _grey_16_to_8(image)

    alpha = None
    is_grey = image.mode in ("1", "L", "LA", "La")
    if image.has_transparency_data:
        image = image.convert("LA" if is_grey else "RGBA")
        alpha = image.getchannel("A")
    mode = "L" if is_grey else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if profile:
        image = _apply_profile(image, profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


def _grey_16_to_8(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255 instead of scaling."""
    levels = np.asarray(image).astype(np.int32)
    if levels.min() < 0 or levels.max() > 65535:
        raise UnreadablePhoto("the range of 32-bit pixels is unknown; save 8 or 16 bits")
    grey = Image.fromarray(((levels + 128) // 257).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return grey


def _apply_profile(image: Image.Image, embedded: bytes) -> Image.Image:
    """As in browsers, a profile that is damaged or for another colour space counts as absent."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        if _MODE_OF_COLOUR_SPACE.get(profile.profile.xcolor_space) != image.mode:
            return image
        return ImageCms.buildTransform(profile, _SRGB, image.mode, "RGB").apply(image)
    except (OSError, ImageCms.PyCMSError):
        return image
