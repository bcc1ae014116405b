"""A part of the model that a runtime builds, and the cache of what was built."""

import contextlib
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gla.core.files import cache_folder, key_of
from gla.core.outputs import staged_folder

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger("gla")
RECIPE = 4  # raise it when a baseline is built in another way, so that the cache is not reused

Arrays: TypeAlias = Sequence[np.ndarray]
# A loaded graph. Its outputs may last only until its next call.
Run: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


@dataclass(frozen=True)
class Graph:
    """Every input and output has the batch first. The callables are called only on a cache miss."""

    name: str
    key: str
    module: "nn.Module"
    example: Callable[[int], Arrays]  # inputs at a batch size
    calibration: Callable[[], list[Arrays]]  # typical inputs, each a batch of one


def cached_file(name: str, facts: Sequence[Any], build: Callable[[Path], object]) -> Path:
    """The file that `build` writes, with any that it puts beside it, made once for `facts`."""
    folder = cache_folder() / "benchmarks" / f"{Path(name).stem}-{key_of(RECIPE, *facts)}"
    if not (folder / name).exists():
        log.info("preparing %s, once", folder / name)
        # Compilers and quantisers print their progress where the results go.
        with staged_folder(folder) as staging, contextlib.redirect_stdout(sys.stderr):
            build(staging / name)
    return folder / name
