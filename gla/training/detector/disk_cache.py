"""Tensors that are too many for memory: one file a photo, read whenever it is needed."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save
from torch import Tensor
from tqdm import tqdm

from gla.core.files import write_atomically
from gla.errors import GlaError

log = logging.getLogger("gla")
BATCH_SIZE = 8
Entry = dict[str, Tensor]
ACTIVATIONS = "activations"  # the part of an entry that follows a ReLU


class DiskCache:
    """Most activations are 0, so a file holds a bit for each, and only the others, in fp16."""

    def __init__(self, folder: Path, keys: Sequence[str]) -> None:
        self.folder = folder
        self._files = [folder / f"{key}.safetensors" for key in keys]

    def fill(self, name: str, compute: Callable[[list[int]], list[Entry]]) -> None:
        """Computes the entries that are missing or cut off. A kill loses at most one batch."""
        self.folder.mkdir(parents=True, exist_ok=True)
        missing = [index for index, file in enumerate(self._files) if not _is_whole(file)]
        cached = len(self._files) - len(missing)
        log.info("%s: %d cached in %s, %d to compute", name, cached, self.folder, len(missing))
        with tqdm(
            None, name, len(missing), unit="photo", mininterval=2, disable=not missing
        ) as bar:
            for first in range(0, len(missing), BATCH_SIZE):
                batch = missing[first : first + BATCH_SIZE]
                for index, entry in zip(batch, compute(batch), strict=True):
                    write_atomically(self._files[index], _packed(entry))
                bar.update(len(batch))

    def __getitem__(self, index: int) -> Entry:
        arrays = load(self._files[index].read_bytes())
        shape = arrays.pop("shape")
        is_set = np.unpackbits(arrays.pop("is_set"), count=shape.prod()).view(bool)
        activations = np.zeros(len(is_set), np.float32)
        activations[np.flatnonzero(is_set)] = arrays.pop("values")
        arrays[ACTIVATIONS] = activations.reshape(shape)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _packed(entry: Entry) -> bytes:
    arrays = {
        name: t.cpu().contiguous().numpy() for name, t in entry.items() if name != ACTIVATIONS
    }
    activations = entry[ACTIVATIONS].half().cpu().contiguous()
    if not activations.isfinite().all():
        raise GlaError("VGG16's activations overflow fp16; check --scene, --mean and --std")
    is_set = (activations != 0).numpy()
    arrays["shape"], arrays["is_set"] = np.array(activations.shape), np.packbits(is_set)
    return save(arrays | {"values": activations.numpy()[is_set]})


def _is_whole(file: Path) -> bool:
    try:
        with safe_open(file, "numpy"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False
