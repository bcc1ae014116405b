"""Files, bytes and arrays to upright RGB pixels, for training, reference and runtime alike.

capi/src/photos must give the same pixels. A change to those of ordinary photos needs a new
PREPROCESSING in gla/version.py.
"""

import contextlib
import io
import os
import threading
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from gla.core.photo_formats import FORMATS, SIGNATURE_BYTES, format_of
from gla.photos import hdr
from gla.photos.decoding import BYTES_A_PIXEL, Decoded, DecoderFailure, Reserve, decode
from gla.photos.formats import UnreadablePhoto, check_length, check_size
from gla.photos.memory import Reservation

__all__ = ["Photo", "Pixels", "UnreadablePhoto", "load_pixels", "load_preview"]

Photo: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray
)
_Source: TypeAlias = IO[bytes] | Image.Image
_Result = TypeVar("_Result")

_TURN_OF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MODE_OF_COLOUR_SPACE = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_EIGHT_BITS_OF = ((np.arange(65536) + 128) // 257).astype(np.uint8)
_PIXELS_A_STRIP = 2**21
_NEARLY_WHITE, _GREY = 230, 128
_loading: dict[int, threading.Lock] = {}  # by the id of a caller's PIL image


class Pixels(NamedTuple):
    square: NDArray[np.uint8]  # [S, S, 3]
    width: int  # of the upright photo, before resizing
    height: int


def load_pixels(photo: Photo, size: int) -> Pixels:
    """Decode `photo`, turn it upright, bring it to opaque sRGB and resize it to a square.

    Any number of threads may call this at once. They share one budget of memory.
    """

    def to_square(image: Image.Image, full_size: tuple[int, int]) -> Pixels:
        # Each pass rounds to 8 bits, and Pillow's own choice of their order varies by version.
        height_first = image.height > size and image.height - size > 2 * (image.width - size)
        for shape in (image.width, size) if height_first else (size, image.height), (size, size):
            if image.size != shape:
                image = image.resize(shape, Image.Resampling.LANCZOS)
        return Pixels(np.asarray(image), *full_size)

    return _load(photo, 2 * size, to_square)


def load_preview(photo: Photo, longest_side: int) -> Image.Image:
    """The photo as the model gets it, but in its own proportions and with no metadata."""

    def to_preview(image: Image.Image, full_size: tuple[int, int]) -> Image.Image:
        scale = min(1, longest_side / max(full_size))
        width, height = (max(1, round(side * scale)) for side in full_size)
        preview = image.resize((width, height), Image.Resampling.LANCZOS)
        preview.info = {}
        return preview

    return _load(photo, longest_side, to_preview)


def is_file_object(photo: object) -> TypeGuard[IO[bytes]]:
    return hasattr(photo, "read") and not isinstance(photo, os.PathLike)


def _load(
    photo: Photo, least_side: int, shrink: Callable[[Image.Image, tuple[int, int]], _Result]
) -> _Result:
    try:
        with _opened(photo) as source:
            with contextlib.suppress(MemoryError, DecoderFailure), Reservation() as memory:
                return shrink(*_upright_rgb(source, least_side, memory.reserve))
            # Other photos may have had the memory that this one lacked.
            with Reservation(alone=True) as memory:
                try:
                    return shrink(*_upright_rgb(source, least_side, memory.reserve))
                except DecoderFailure as failure:
                    cause = str(failure)
                np.empty(memory.needed, np.uint8)  # raises MemoryError if that was the real cause
                raise UnreadablePhoto(cause)
    except UnreadablePhoto:
        raise
    except MemoryError:
        raise UnreadablePhoto(
            "there is not enough memory to decode it; shrink it, or allow the process more"
        ) from None
    except OSError as error:
        raise UnreadablePhoto(error.strerror or str(error)) from error
    except Exception as error:  # Pillow reports damage with almost any type
        raise UnreadablePhoto(str(error) or repr(error)) from error


@contextlib.contextmanager
def _opened(photo: Photo) -> Iterator[_Source]:
    if isinstance(photo, bytes | bytearray | memoryview):
        yield io.BytesIO(photo)
    elif isinstance(photo, str | os.PathLike):
        with open(photo, "rb") as file:
            yield file if file.seekable() else _in_memory(file)
    elif isinstance(photo, np.ndarray):
        yield _image_of_array(photo)
    elif isinstance(photo, Image.Image):
        yield photo
    elif is_file_object(photo):
        yield _in_memory(photo)  # libtiff would read the descriptor under, say, a gzip stream
    else:
        raise UnreadablePhoto(
            f"a {type(photo).__name__} is no photo; "
            "pass a path, bytes, a binary file, a PIL image or a uint8 array"
        )


def _in_memory(file: IO[bytes]) -> IO[bytes]:
    """From its start if it can seek, as Pillow reads one: it may only just have been written."""
    if isinstance(file.read(0), str):
        raise UnreadablePhoto('the file is open as text; open it with mode "rb"')
    with contextlib.suppress(AttributeError, OSError):
        file.seek(0)
    start = b""
    while len(start) < SIGNATURE_BYTES and (more := file.read(SIGNATURE_BYTES)):
        start += more
    copy = io.BytesIO()
    copy.write(start)
    while (format := format_of(start) or "") in FORMATS and copy.write(file.read(2**20)):
        check_length(copy.tell(), format)
    return copy


def _upright_rgb(source: _Source, least_side: int, reserve: Reserve) -> Decoded:
    """With its full upright size, since a JPEG may come smaller, down to `least_side`."""
    if isinstance(source, Image.Image):
        image, (width, height) = _loaded(source, reserve), source.size
    else:
        image, (width, height) = decode(source, least_side, reserve)
    orientation = _orientation_of(image)
    image = _to_srgb_in_strips(image)
    if image.mode == "RGBA":
        image = _over_background(image)
    if orientation in _TURN_OF_ORIENTATION:
        image = image.transpose(_TURN_OF_ORIENTATION[orientation])
    return image, (height, width) if orientation >= 5 else (width, height)


def _loaded(image: Image.Image, reserve: Reserve) -> Image.Image:
    """Pillow reads pixels and EXIF on first use, which two threads must not do to one image."""
    check_size(*image.size)
    reserve(image.width * image.height * BYTES_A_PIXEL)
    with _loading.setdefault(id(image), threading.Lock()):
        try:
            image.load()
            _orientation_of(image)
        finally:
            _loading.pop(id(image), None)
    return image


def _orientation_of(image: Image.Image) -> int:
    try:
        if image.format == "AVIF":  # only its container turns it, which Pillow reports as EXIF
            exif = Image.Exif()
            exif.load(image.info.get("exif", b""))
        else:
            exif = image.getexif()
        orientation = exif.get(ExifTags.Base.Orientation)
        return int(orientation or 1) if orientation in _TURN_OF_ORIENTATION else 1
    except Exception:  # as in browsers, damaged EXIF counts as absent
        return 1


def _image_of_array(array: np.ndarray) -> Image.Image:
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
    check_size(array.shape[1], array.shape[0])
    return Image.fromarray(np.ascontiguousarray(array))


def _to_srgb_in_strips(image: Image.Image) -> Image.Image:
    """Each step of a conversion makes a copy, which for a large photo must not be of all of it."""
    rows = _PIXELS_A_STRIP // image.width
    is_plain = image.mode == "RGB" and not image.info.keys() & {"icc_profile", "transparency"}
    if (is_plain and not hdr.is_hdr(image)) or image.height <= rows:
        return _to_srgb(image)
    result = Image.new("RGBA" if image.has_transparency_data else "RGB", image.size, None)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        result.paste(_to_srgb(strip), (0, top))
    return result


def _to_srgb(image: Image.Image) -> Image.Image:
    """RGBA if `image` has transparency, and otherwise RGB."""
    profile, nclx = image.info.get("icc_profile"), hdr.is_hdr(image) and image.info["nclx_profile"]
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
    if nclx:
        image = hdr.tone_mapped(image, nclx)
    elif profile:
        image = _apply_profile(image, profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image.putalpha(alpha)
    return image


def _over_background(image: Image.Image) -> Image.Image:
    """White, unless a quarter of what shows would vanish on it, as a white logo does."""
    counts = image.convert("L").histogram(image.getchannel("A"))
    level = _GREY if 4 * sum(counts[_NEARLY_WHITE:]) > sum(counts) else 255
    background = Image.new("RGB", image.size, (level,) * 3)
    background.paste(image, mask=image)
    return background


def _grey_16_to_8(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255 instead of scaling."""
    levels = np.asarray(image)
    if levels.min() < 0 or levels.max() > 65535:
        raise UnreadablePhoto("the range of 32-bit pixels is unknown; save 8 or 16 bits")
    grey = Image.fromarray(_EIGHT_BITS_OF[levels])
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return grey


def _apply_profile(image: Image.Image, embedded: bytes) -> Image.Image:
    """As in browsers, a profile that is damaged or for another colour space counts as absent."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        if _MODE_OF_COLOUR_SPACE.get(profile.profile.xcolor_space) != image.mode:
            return image
        srgb = ImageCms.createProfile("sRGB")  # not shared: using a profile writes to it
        return ImageCms.buildTransform(profile, srgb, image.mode, "RGB").apply(image)
    except MemoryError:
        raise
    except Exception:  # which type depends on the field that is damaged
        return image
