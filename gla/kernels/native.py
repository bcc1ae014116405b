"""The compiled library and the structs of core/model.h. ctypes releases the GIL for each call."""

import ctypes
import functools
import importlib.util
import weakref
from ctypes import c_int32, c_void_p
from dataclasses import asdict
from typing import Any

import numpy as np

from gla.core import folded
from gla.core.search import TokenOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import GlaError


class NotCompiledError(GlaError):
    """The package was installed without its native library, or that library cannot be loaded."""


@functools.cache
def library() -> ctypes.CDLL:
    spec = importlib.util.find_spec("gla.kernels._native")
    remedy = "install a C++17 compiler (g++ or clang++), then reinstall gla"
    if spec is None:
        raise NotCompiledError(f"the fused decoder was not compiled at install; {remedy}")
    try:
        loaded = ctypes.CDLL(spec.origin)
        size_of = loaded.gla_struct_size
    except (OSError, AttributeError) as error:
        raise NotCompiledError(f"the fused decoder does not load ({error}); {remedy}") from error
    for kind in Struct.__subclasses__():
        if size_of(kind.__name__.encode()) != ctypes.sizeof(kind):
            raise NotCompiledError(f"{spec.origin} has another {kind.__name__}; reinstall gla")
    return loaded


class Handle:
    """A native object, freed with its last reference by the function named `close`."""

    def __init__(self, close: str) -> None:
        self.pointer = c_void_p()
        finalizer = weakref.finalize(self, getattr(library(), close), self.pointer)
        finalizer.atexit = False  # a daemon thread may still be using it then


def call(name: str, *arguments: Any) -> None:
    """Call a function that returns null or a message. Structs are passed by address."""
    function = getattr(library(), name)
    function.restype = ctypes.c_char_p
    by_address = (ctypes.byref(a) if isinstance(a, ctypes.Structure) else a for a in arguments)
    if message := function(*by_address):
        raise GlaError(f"a fused kernel failed: {message.decode()}")


def _layout(integers: str = "", pointers: str = "") -> list[tuple[str, Any]]:
    return [(n, c_int32) for n in integers.split()] + [(n, c_void_p) for n in pointers.split()]


class Struct(ctypes.Structure):
    """Takes every field by name. An array gives its address, and is kept alive."""

    def __init__(self, **members: Any) -> None:
        assert members.keys() == {field[0] for field in self._fields_}
        self._arrays = {n: part for n, part in members.items() if isinstance(part, np.ndarray)}
        assert all(part.flags.c_contiguous and part.flags.aligned for part in self._arrays.values())
        super().__init__(**members | {n: part.ctypes.data for n, part in self._arrays.items()})


class Shape(Struct):
    _fields_ = _layout(
        "words features feature_width embedding_width hidden_width attention_width context_width "
        "attends_to"
    )


class FoldedWeights(Struct):
    _fields_ = _layout(
        "half",
        "embedding word_gates word_gates_bias from_features keys_bias context_gates "
        "context_gates_bias attention_score from_layer1 from_layer2 logits_bias",
    )


class Tokens(Struct):
    _fields_ = _layout("start end", "banned")


class Photos(Struct):
    _fields_ = _layout("count", "features mask")


class SearchOptions(Struct):
    _fields_ = _layout(
        "beam_size min_length max_length no_repeat_ngram_size prefix_length banned_count",
        "prefix banned",
    )


class Beams(Struct):
    _fields_ = _layout(pointers="scores lengths tokens attention word_scores")


class Forcing(Struct):
    _fields_ = _layout("length", "words log_probabilities attention")


def options_struct(options: TokenOptions) -> SearchOptions:
    """Its two lists are on the host."""
    lists = {name: np.array(getattr(options, name), np.int32) for name in ("prefix", "banned")}
    counts = {"prefix_length": len(options.prefix), "banned_count": len(options.banned)}
    return SearchOptions(**options._asdict() | lists | counts)


def model_structs(
    shape: folded.DecoderShape,
    weights: folded.FoldedWeights,
    precision: str,
    vocabulary: Vocabulary,
) -> tuple[Shape, FoldedWeights, Tokens]:
    shape.check(weights, precision)
    tensors = {name: np.require(part, requirements=["C", "A"]) for name, part in weights.items()}
    banned = np.zeros(shape.words, np.uint8)
    banned[list(vocabulary.banned)] = 1
    return (
        Shape(**asdict(shape) | {"attends_to": folded.ATTENDS_TO.index(shape.attends_to)}),
        FoldedWeights(half=folded.MATRIX_TYPES[precision] is np.float16, **tensors),
        Tokens(start=vocabulary.start, end=vocabulary.end, banned=banned),
    )
