"""The C library from Python. The structs are the leading fields of those in gla.h."""

import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_float,
    c_int32,
    c_size_t,
    c_void_p,
    sizeof,
)
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError
from gla.runtime.protocols import Encoded
from gla.runtime.settings import Settings

Read = TypeVar("Read")
Photo = Path | NDArray[np.uint8]  # a file, or RGB pixels [H, W, 3]
_FORMAT_RGB, _UNSUPPORTED_PHOTO = 1, 5


class _Options(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int32) for name in ("device", "encoder", "decoder", "gpu_index")),
        *((name, c_int32) for name in ("threads", "batch_size", "batch_wait_us", "queue_size")),
        ("log", c_void_p),
        ("log_user", c_void_p),
        ("log_level", c_int32),
        ("reserved", c_int32),
    )


class _CallOptions(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int32) for name in ("beam_size", "min_length", "max_length", "n_best")),
        ("length_penalty", ctypes.c_double),
        ("timeout_ms", ctypes.c_int64),
    )


class _Info(Structure):
    _fields_ = (("struct_size", c_size_t), ("encoder", c_char_p), ("decoder", c_char_p))


class _Photo(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_char_p),
        ("size", c_size_t),
        *((name, c_int32) for name in ("format", "width", "height", "stride")),
    )


class _Caption(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("text", c_char_p),
        ("score", c_float),
        ("cut_off", c_int32),
        ("word_count", c_size_t),
        ("words", POINTER(c_char_p)),
        ("tokens", POINTER(c_int32)),
    )


class _Object(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("label", c_char_p),
        ("score", c_float),
        ("box", c_float * 4),
        ("label_index", c_int32),
    )


class _Result(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("status", c_int32),
        ("message", c_char_p),
        ("caption", POINTER(_Caption)),
        ("alternative_count", c_size_t),
        ("alternatives", POINTER(POINTER(_Caption))),
        ("object_count", c_size_t),
        ("objects", POINTER(POINTER(_Object))),
        *((name, c_int32) for name in ("width", "height")),
    )


class Result(NamedTuple):
    beam: list[Hypothesis]  # without attention
    words: list[str]  # of the best
    boxes: list[list[float]]  # of each unmasked object, as fractions of the photo
    labels: list[int]
    scores: list[float]
    label_names: list[str]

    def padded(self, like: Encoded, threshold: float) -> Encoded:
        """As an encoding without features. Masked objects are nowhere, and just miss the cut."""
        count, shown = len(like.scores), len(self.scores)
        if shown > count:
            raise GlaError(f"it finds {shown} objects, and the model at most {count}")
        mask, hidden = like.mask.copy(), count - shown
        mask[1 : 1 + count] = np.arange(count) < shown
        return Encoded(
            np.empty((len(mask), 0), np.float32),
            mask,
            np.array(self.boxes + [[-1] * 4] * hidden, np.float32).reshape(count, 4),
            np.array(self.labels + [-1] * hidden, np.int64),
            np.array(self.scores + [np.nan_to_num(threshold, posinf=0)] * hidden, np.float32),
        )


class Libgla:
    def __init__(self, library: Path, bundle: Path, settings: Settings) -> None:
        try:
            self._c = c = ctypes.CDLL(str(library.absolute()))
            c.gla_error_message.restype = c_char_p
            c.gla_get_info.restype = POINTER(_Info)
            c.gla_results_get.restype = POINTER(_Result)
            c.gla_preprocess.restype = c_int32
        except (OSError, AttributeError) as error:
            raise GlaError(f"{library} does not load as this version's libgla: {error}") from error
        options, self._captioner = _Options(), c_void_p()
        c.gla_options_init(byref(options), c_size_t(sizeof(options)))
        options.device, options.gpu_index = settings.needs_gpu, settings.gpu_index
        options.threads, options.batch_size = settings.thread_count, settings.batch_size
        self._call(c.gla_open, os.fsencode(bundle), byref(options), byref(self._captioner))
        info = c.gla_get_info(self._captioner).contents
        self.encoder, self.decoder = info.encoder.decode(), info.decoder.decode()
        self.backend = f"{self.encoder} + {self.decoder}"

    def caption(self, files: Sequence[Path]) -> list[str]:
        return self._each(files, None, lambda result: str(result.caption[0].text.decode()))

    def run(self, photos: Sequence[Photo], options: SearchOptions | None = None) -> list[Result]:
        """With the bundle's search options, but for the lengths and n_best of `options`."""
        if options is None:
            return self._each(photos, None, _read_result)
        call = _CallOptions()
        self._c.gla_call_options_clear(byref(call), c_size_t(sizeof(call)))
        call.min_length, call.max_length = options.min_length, options.max_length
        call.n_best = options.n_best or 0
        return self._each(photos, byref(call), _read_result)

    def preprocess(self, file: Path, size: int) -> NDArray[np.uint8] | None:
        """The pixels that its encoder gets; None if this build does not read the format."""
        pixels = np.empty((size, size, 3), np.uint8)
        arguments = byref(_photo(file)), c_void_p(pixels.ctypes.data), c_size_t(pixels.size)
        call = self._c.gla_preprocess
        status = self._call(call, self._captioner, *arguments, allowed=_UNSUPPORTED_PHOTO)
        return None if status else pixels

    def close(self) -> None:
        self._c.gla_close(self._captioner)

    def _each(
        self, photos: Sequence[Photo], options: Any, read: Callable[[_Result], Read]
    ) -> list[Read]:
        inputs = (_Photo * len(photos))(*map(_photo, photos))
        results, count = c_void_p(), c_size_t(len(photos))
        call = self._c.gla_caption_photos
        self._call(call, self._captioner, inputs, count, options, byref(results))
        try:
            found = []
            for index, photo in enumerate(photos):
                result = self._c.gla_results_get(results, c_size_t(index)).contents
                if result.status:
                    name = photo if isinstance(photo, Path) else f"photo {index}"
                    raise GlaError(f"{name}: {result.message.decode(errors='replace')}")
                found.append(read(result))
            return found
        finally:
            self._c.gla_results_free(results)

    def _call(self, function: Any, *arguments: Any, allowed: int = 0) -> int:
        error = c_void_p()
        status: int = function(*arguments, byref(error))
        message = self._c.gla_error_message(error).decode(errors="replace")
        self._c.gla_error_free(error)
        if status not in (0, allowed):
            raise GlaError(message)
        return status


def _photo(photo: Photo) -> _Photo:
    if isinstance(photo, Path):
        return _Photo(sizeof(_Photo), data := photo.read_bytes(), len(data))
    height, width, _ = photo.shape
    return _Photo(
        sizeof(_Photo), photo.tobytes(), photo.size, _FORMAT_RGB, width, height, 3 * width
    )


def _read_result(result: _Result) -> Result:
    captions = [c[0] for c in (result.caption, *result.alternatives[: result.alternative_count])]
    objects = [pointer[0] for pointer in result.objects[: result.object_count]]
    no_attention, sides = np.empty((0, 0), np.float32), [result.width, result.height] * 2
    return Result(
        [
            Hypothesis(tuple(c.tokens[: c.word_count]), c.score, bool(c.cut_off), no_attention)
            for c in captions
        ],
        [word.decode() for word in captions[0].words[: captions[0].word_count]],
        [np.divide(found.box, sides).tolist() for found in objects],
        [found.label_index for found in objects],
        [found.score for found in objects],
        [found.label.decode() for found in objects],
    )
