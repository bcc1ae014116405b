"""What frozen networks give, computed once and kept on disk as one file for each input."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from tqdm import tqdm

from gla.core.outputs import write_atomically
from gla.errors import GlaError

log = logging.getLogger("gla")
BATCH_SIZE = 8
Entry = dict[str, Tensor]


class Cache:
    """Entries are mapped from disk when they are read, so together they need not fit in memory."""

    def __init__(self, folder: Path, keys: Sequence[str]) -> None:
        self.folder, self.keys = folder, keys
        self._files = [folder / f"{key}.safetensors" for key in keys]

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Entry:
        """Floats are in fp16."""
        return load_file(self._files[index])

    def stacked(self, name: str, indices: Iterable[int] | None = None) -> Tensor:
        """The tensor `name` of those entries, or of all, with a first axis added."""
        chosen = list(range(len(self)) if indices is None else indices)
        first = self[chosen[0]][name]
        result = first.new_empty(len(chosen), *first.shape)
        for row, index in enumerate(chosen):
            result[row] = self[index][name]
        return result

    def fill(self, name: str, compute: Callable[[list[int]], Iterable[Entry]]) -> "Cache":
        """Computes the entries that are missing or cut off. A kill loses at most one batch."""
        self.folder.mkdir(parents=True, exist_ok=True)
        missing = [index for index, file in enumerate(self._files) if not _is_whole(file)]
        cached = len(self) - len(missing)
        log.info("%s: %d cached in %s, %d to compute", name, cached, self.folder, len(missing))
        with tqdm(None, name, len(missing), mininterval=2, disable=not missing) as bar:
            for first in range(0, len(missing), BATCH_SIZE):
                batch = missing[first : first + BATCH_SIZE]
                with torch.no_grad():
                    for index, entry in zip(batch, compute(batch), strict=True):
                        write_atomically(self._files[index], _packed(entry))
                bar.update(len(batch))
        return self


def weights_digest(network: nn.Module) -> str:
    """Part of a cache's key, since a name on a hub or a folder can come to hold other weights."""
    digest = hashlib.sha256()
    for weight in network.parameters():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _packed(entry: Entry) -> bytes:
    stored = {n: (t.half() if t.is_floating_point() else t).cpu() for n, t in entry.items()}
    for name, tensor in stored.items():
        if not tensor.isfinite().all():
            raise GlaError(f"the encoder's {name} overflow fp16; check --scene, --mean and --std")
    return save({name: tensor.contiguous().clone() for name, tensor in stored.items()})


def _is_whole(file: Path) -> bool:
    try:
        with safe_open(file, "numpy"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False
