"""The C library as one more engine. The structs are the leading fields of those in gla.h."""

import ctypes
import os
from collections.abc import Sequence
from ctypes import POINTER, Structure, byref, c_char_p, c_int32, c_size_t, c_void_p, sizeof
from pathlib import Path
from typing import Any

from gla.errors import GlaError
from gla.runtime.settings import Settings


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
    _fields_ = (("struct_size", c_size_t), ("text", c_char_p))


class _Result(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("status", c_int32),
        ("message", c_char_p),
        ("caption", POINTER(_Caption)),
    )


class Libgla:
    """It stays open until the process ends."""

    def __init__(self, library: Path, bundle: Path, settings: Settings) -> None:
        try:
            self._c = c = ctypes.CDLL(str(library.absolute()))
            c.gla_error_message.restype = c_char_p
            c.gla_get_info.restype = POINTER(_Info)
            c.gla_results_get.restype = POINTER(_Result)
        except (OSError, AttributeError) as error:
            raise GlaError(f"{library} does not load as libgla: {error}") from error
        options, self._captioner = _Options(), c_void_p()
        c.gla_options_init(byref(options), c_size_t(sizeof(options)))
        options.device, options.gpu_index = settings.needs_gpu, settings.gpu_index
        options.threads, options.batch_size = settings.thread_count, settings.batch_size
        self._call(c.gla_open, os.fsencode(bundle), byref(options), byref(self._captioner))
        info = c.gla_get_info(self._captioner).contents
        self.backend = f"{info.encoder.decode()} + {info.decoder.decode()}"

    def caption(self, files: Sequence[Path]) -> list[str]:
        contents = [file.read_bytes() for file in files]
        photos = (_Photo * len(files))(*(_Photo(sizeof(_Photo), c, len(c)) for c in contents))
        results, count = c_void_p(), c_size_t(len(files))
        self._call(self._c.gla_caption_photos, self._captioner, photos, count, None, byref(results))
        try:
            captions = []
            for index, file in enumerate(files):
                result = self._c.gla_results_get(results, c_size_t(index)).contents
                if result.status:
                    raise GlaError(f"{file}: {result.message.decode(errors='replace')}")
                captions.append(result.caption.contents.text.decode())
            return captions
        finally:
            self._c.gla_results_free(results)

    def stage_ms(self, files: Sequence[Path]) -> dict[str, float]:
        """Its interface shows no stages."""
        return {}

    def _call(self, function: Any, *arguments: Any) -> None:
        error = c_void_p()
        if function(*arguments, byref(error)):
            message = self._c.gla_error_message(error).decode(errors="replace")
            self._c.gla_error_free(error)
            raise GlaError(message)
