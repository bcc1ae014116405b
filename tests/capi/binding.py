"""libgla through cffi, which is given nothing but the header."""

import functools
import os
import re
from dataclasses import dataclass, field

import cffi
import numpy as np

from tests.support.stored import BUNDLE, ROOT

HEADER = ROOT / "capi" / "include" / "gla.h"
BUILD = ROOT / "build" / "capi"

ffi = cffi.FFI()
ffi.cdef(re.sub(r"#ifdef __cplusplus.*?#endif|#[^\n]*", "", HEADER.read_text(), flags=re.DOTALL))


@functools.cache
def library():
    return ffi.dlopen(str(BUILD / "libgla.so"))


def text(pointer):
    return ffi.string(pointer).decode(errors="surrogateescape")


class Refusal(Exception):
    """Reads "GLA_STATUS: message"."""


@dataclass
class Caption:
    text: str
    words: tuple
    tokens: tuple
    score: float
    cut_off: bool
    attention: np.ndarray = field(compare=False)
    word_scores: tuple
    confidence: float | None


@dataclass
class Result:
    status: str
    message: str
    captions: list  # the best, then its alternatives
    objects: list  # label, score and box
    keywords: tuple
    size: tuple
    batch_size: int = field(compare=False)


def call(function, *arguments):
    lib, error = library(), ffi.new("gla_error**", ffi.cast("gla_error*", 1))
    status = function(*arguments, error)
    assert (status == lib.GLA_OK) == (error[0] == ffi.NULL)
    message = text(lib.gla_error_message(error[0]))
    lib.gla_error_free(error[0])
    if status != lib.GLA_OK:
        raise Refusal(f"{text(lib.gla_status_name(status))}: {message}")


def options_of(kind, **fields):
    """A string stands for the constant of that name."""
    options = ffi.new(f"{kind}*")
    assert getattr(library(), f"{kind}_init")(options, ffi.sizeof(kind)) == 0
    for name, value in fields.items():
        setattr(options, name, getattr(library(), value) if isinstance(value, str) else value)
    return options


def call_options(prefix=None, banned_words=None, **fields):
    """From Python's keywords: the struct, and the memory that it points to."""
    options = ffi.new("gla_call_options*")
    assert library().gla_call_options_clear(options, ffi.sizeof(options[0])) == 0
    memory = [ffi.new("char[]", os.fsencode(word)) for word in banned_words or ()]
    if banned_words is not None:
        options.banned_word_count = len(memory)
        options.banned_words = array = ffi.new("char*[]", [*memory, ffi.NULL])
        memory.append(array)
    if prefix is not None:
        memory.append(ffi.new("char[]", os.fsencode(prefix)))
        options.prefix = memory[-1]
    for name, value in fields.items():
        setattr(options, name, value)
    return options, memory


def photo_fields(photo):
    """Of encoded bytes, of an RGB array, or of either with a dict of changes."""
    photo, changes = photo if isinstance(photo, tuple) else (photo, {})
    data = ffi.from_buffer(photo)
    fields = {"struct_size": ffi.sizeof("gla_photo"), "data": data, "size": len(data)}
    if isinstance(photo, np.ndarray):
        height, width = photo.shape[:2]
        fields |= {"format": library().GLA_FORMAT_RGB, "width": width, "height": height}
        fields["stride"] = photo.strides[0]
    return fields | changes


class Captioner:
    def __init__(self, bundle=BUNDLE, on_log=lambda message: None, **options):
        self.log = []

        @ffi.callback("gla_log_callback")
        def log(user, level, message):
            self.log.append((level, text(message)))
            on_log(text(message))

        self._log_callback, handle = log, ffi.new("gla_captioner**")
        settings = options_of("gla_options", log=log, **options)
        call(library().gla_open, bytes(bundle), settings, handle)
        self.handle = handle[0]
        info = library().gla_get_info(self.handle)
        values = {name: getattr(info, name) for name in dir(info)}
        self.info = {k: v if isinstance(v, int) else text(v) for k, v in values.items()}

    @property
    def warnings(self):
        return [message for level, message in self.log if level == library().GLA_LOG_WARNING]

    def caption(self, photos, **options):
        settings, _memory = call_options(**options)
        return self.caption_with(photos, settings)

    def caption_with(self, photos, settings):
        lib, results = library(), ffi.new("gla_results**")
        fields = [photo_fields(photo) for photo in photos]
        array = ffi.new("gla_photo[]", fields)
        call(lib.gla_caption_photos, self.handle, array, len(fields), settings, results)
        count = lib.gla_results_count(results[0])
        found = [read_result(lib.gla_results_get(results[0], i)) for i in range(count)]
        lib.gla_results_free(results[0])
        return found

    def close(self):
        library().gla_close(self.handle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def read_result(result):
    captions = [result.caption] if result.caption else []
    captions += [result.alternatives[i] for i in range(result.alternative_count)]
    objects = [result.objects[i] for i in range(result.object_count)]
    return Result(
        text(library().gla_status_name(result.status)),
        text(result.message),
        [_read_caption(caption, 1 + len(objects)) for caption in captions],
        [(text(found.label), found.score, tuple(found.box)) for found in objects],
        tuple(text(result.keywords[i]) for i in range(result.keyword_count)),
        (result.width, result.height),
        result.batch_size,
    )


def _read_caption(caption, columns):
    count = caption.word_count
    return Caption(
        text(caption.text),
        tuple(text(caption.words[i]) for i in range(count)),
        tuple(caption.tokens[i] for i in range(count)),
        caption.score,
        bool(caption.cut_off),
        np.array([caption.attention[i] for i in range(count * columns)]).reshape(count, columns),
        tuple(caption.word_scores[i] for i in range(count)),
        caption.confidence if caption.has_confidence else None,
    )


def assert_same(found, expected, tolerance=1e-4):
    """Two lists of results, up to the rounding that batch-mates or another device may cause."""
    for one, other in zip(found, expected, strict=True):
        assert (one.status, one.size) == (other.status, other.size), one.message
        assert one.keywords == other.keywords
        for a, b in zip(one.captions, other.captions, strict=True):
            assert (a.text, a.words, a.tokens, a.cut_off) == (b.text, b.words, b.tokens, b.cut_off)
            assert abs(a.score - b.score) <= tolerance
            assert a.confidence == b.confidence or abs(a.confidence - b.confidence) <= tolerance
            np.testing.assert_allclose(a.attention, b.attention, atol=tolerance)
            np.testing.assert_allclose(a.word_scores, b.word_scores, atol=tolerance)
        for a, b in zip(one.objects, other.objects, strict=True):
            assert a[0] == b[0]
            np.testing.assert_allclose([a[1], *a[2]], [b[1], *b[2]], tolerance, tolerance)
