"""The compiled library and the structs of core/model.h. ctypes releases the GIL for each call."""

import ctypes
import functools
import importlib.util
import weakref
from ctypes import c_int32, c_void_p
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gla.core.folded import ATTENDS_TO, MATRIX_TYPES, DecoderShape, FoldedWeights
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
        return ctypes.CDLL(spec.origin)
    except OSError as error:
        raise NotCompiledError(f"the fused decoder does not load ({error}); {remedy}") from error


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


@functools.cache
def _struct_type(members: tuple[type, ...]) -> type[ctypes.Structure]:
    layout = [(f"member{index}", member) for index, member in enumerate(members)]
    return type("Struct", (ctypes.Structure,), {"_fields_": layout})


def struct(*members: int | c_void_p | NDArray[Any]) -> ctypes.Structure:
    """A C struct of int32s and pointers. An array gives its address, and is kept alive."""
    arrays = [member for member in members if isinstance(member, np.ndarray)]
    assert all(array.flags.c_contiguous and array.flags.aligned for array in arrays)
    plain = [c_void_p(m.ctypes.data) if isinstance(m, np.ndarray) else m for m in members]
    kind = _struct_type(tuple(c_void_p if isinstance(m, c_void_p) else c_int32 for m in plain))
    value = kind(*plain)
    value.arrays = arrays
    return value


def options_struct(options: TokenOptions) -> ctypes.Structure:
    """SearchOptions, with its two lists on the host."""
    *numbers, prefix, banned = options
    lists = (np.array(tokens, np.int32) if tokens else c_void_p() for tokens in (prefix, banned))
    return struct(*numbers, len(prefix), len(banned), *lists)


def model_structs(
    shape: DecoderShape, weights: FoldedWeights, precision: str, vocabulary: Vocabulary
) -> tuple[ctypes.Structure, ctypes.Structure, ctypes.Structure]:
    """Shape, FoldedWeights and Tokens."""
    shape.check(weights, precision)
    tensors = (np.require(weights[name], requirements=["C", "A"]) for name in shape.tensor_shapes())
    banned = np.zeros(shape.words, np.uint8)
    banned[list(vocabulary.banned)] = 1
    return (
        struct(*astuple(shape)[:-1], ATTENDS_TO.index(shape.attends_to)),
        struct(MATRIX_TYPES[precision] is np.float16, *tensors),
        struct(vocabulary.start, vocabulary.end, banned),
    )
