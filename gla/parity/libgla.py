"""The C library from Python. The structs are the leading fields of those in gla.h."""

import ctypes
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_size_t, c_void_p, sizeof
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError
from gla.runtime.protocols import Encoded
from gla.runtime.settings import Settings

Photo = Path | NDArray[np.uint8]  # a file, or RGB pixels [H, W, 3]
_FORMAT_RGB, _UNSUPPORTED_PHOTO = 1, 5


def _struct(*groups: tuple[Any, str]) -> Any:
    """Each group is a type and the names of its fields. Every struct starts with its own size."""
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Struct", (ctypes.Structure,), {"_fields_": [("struct_size", c_size_t), *fields]})


_Options = _struct(
    (c_int32, "device encoder decoder gpu_index threads batch_size batch_wait_us queue_size"),
    (c_void_p, "log log_user"),
    (c_int32, "log_level reserved"),
)
_CallOptions = _struct(
    (c_int32, "beam_size min_length max_length n_best"),
    (ctypes.c_double, "length_penalty"),
    (ctypes.c_int64, "timeout_ms"),
)
_Info = _struct((c_char_p, "encoder decoder"))
_Photo = _struct((c_char_p, "data"), (c_size_t, "size"), (c_int32, "format width height stride"))
_Caption = _struct(
    (c_char_p, "text"),
    (c_float, "score"),
    (c_int32, "cut_off"),
    (c_size_t, "word_count"),
    (POINTER(c_char_p), "words"),
    (POINTER(c_int32), "tokens"),
)
_Object = _struct((c_char_p, "label"), (c_float, "score"), (c_float * 4, "box"), (c_int32, "index"))
_Result = _struct(
    (c_int32, "status"),
    (c_char_p, "message"),
    (POINTER(_Caption), "caption"),
    (c_size_t, "alternative_count"),
    (POINTER(POINTER(_Caption)), "alternatives"),
    (c_size_t, "object_count"),
    (POINTER(POINTER(_Object)), "objects"),
    (c_int32, "width height"),
)


class Result(NamedTuple):
    beam: list[Hypothesis]  # without attention
    text: str  # of the best
    words: list[str]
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
        return [result.text for result in self.run(files)]

    def search(self, photos: Sequence[Photo], options: SearchOptions) -> list[list[Hypothesis]]:
        """With the bundle's search options, but for the lengths and n_best of `options`."""
        call = _CallOptions()
        self._c.gla_call_options_clear(byref(call), c_size_t(sizeof(call)))
        call.min_length, call.max_length = options.min_length, options.max_length
        call.n_best = options.n_best or 0
        return [result.beam for result in self.run(photos, byref(call))]

    def run(self, photos: Sequence[Photo], options: Any = None) -> list[Result]:
        inputs, results = (_Photo * len(photos))(*map(_photo, photos)), c_void_p()
        arguments = inputs, c_size_t(len(photos)), options, byref(results)
        self._call(self._c.gla_caption_photos, self._captioner, *arguments)
        try:
            found = (self._c.gla_results_get(results, c_size_t(i))[0] for i in range(len(photos)))
            return list(map(_read_result, found, photos))
        finally:
            self._c.gla_results_free(results)

    def preprocess(self, file: Path, size: int) -> NDArray[np.uint8] | None:
        """The pixels that its encoder gets; None if this build does not read the format."""
        pixels = np.empty((size, size, 3), np.uint8)
        arguments = byref(_photo(file)), c_void_p(pixels.ctypes.data), c_size_t(pixels.size)
        call = self._c.gla_preprocess
        status = self._call(call, self._captioner, *arguments, allowed=_UNSUPPORTED_PHOTO)
        return None if status else pixels

    def close(self) -> None:
        self._c.gla_close(self._captioner)

    def _call(self, function: Any, *arguments: Any, allowed: int = 0) -> int:
        error = c_void_p()
        status: int = function(*arguments, byref(error))
        message = self._c.gla_error_message(error).decode(errors="replace")
        self._c.gla_error_free(error)
        if status not in (0, allowed):
            raise GlaError(message)
        return status


def _photo(photo: Photo) -> Any:
    if isinstance(photo, Path):
        return _Photo(sizeof(_Photo), data := photo.read_bytes(), len(data))
    height, width, _ = photo.shape
    pixels = photo.tobytes()
    return _Photo(sizeof(_Photo), pixels, len(pixels), _FORMAT_RGB, width, height, 3 * width)


def _read_result(result: Any, photo: Photo) -> Result:
    if result.status:
        name = photo if isinstance(photo, Path) else "a photo's pixels"
        raise GlaError(f"{name}: {result.message.decode(errors='replace')}")
    captions = [c[0] for c in (result.caption, *result.alternatives[: result.alternative_count])]
    objects = [pointer[0] for pointer in result.objects[: result.object_count]]
    no_attention, sides = np.empty((0, 0), np.float32), [result.width, result.height] * 2
    return Result(
        [
            Hypothesis(tuple(c.tokens[: c.word_count]), c.score, bool(c.cut_off), no_attention)
            for c in captions
        ],
        captions[0].text.decode(),
        [word.decode() for word in captions[0].words[: captions[0].word_count]],
        [np.divide(found.box, sides).tolist() for found in objects],
        [found.index for found in objects],
        [found.score for found in objects],
        [found.label.decode() for found in objects],
    )
