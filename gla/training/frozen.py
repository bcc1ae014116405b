"""Running frozen networks to fill caches: on gla's fused int8 kernels, or else in PyTorch."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gla.bundle.manifest import FUSED_LAYERS
from gla.core.files import sha256_of_file
from gla.core.outputs import staged_folder
from gla.errors import PhotoError
from gla.export.fused.form import write_fused
from gla.export.graphs import TRACED_BATCH, optimise, trace
from gla.export.int8.plan import Plan, calibrate
from gla.export.simplify import simplify
from gla.photos.finding import sample_photos
from gla.photos.pixels import UnreadablePhoto, load_pixels
from gla.runtime.fused_encoder import FusedParts
from gla.training.cache import Cache, Entry
from gla.version import VERSION

log = logging.getLogger("gla")
FEWEST_FOR_KERNELS = 400  # inputs; with fewer, converting the network costs more than it saves
Runner = Callable[[Tensor], list[Entry]]


@dataclass(frozen=True, kw_only=True)
class Frozen:
    network: nn.Module  # maps one tensor to a tuple of `outputs`
    outputs: tuple[str, ...]
    folder: Path  # of its cache, named after all that decides its results
    device: str

    def of_photos(self, photos: Sequence[Path], size: int) -> Cache:
        """Photos are known by their content."""

        def pixels(files: Sequence[Path]) -> Tensor:
            return torch.from_numpy(np.stack([_pixels(file, size) for file in files]))

        return self.of_inputs(
            list(map(sha256_of_photo, photos)),
            lambda batch: pixels([photos[index] for index in batch]),
            # Not the user's photos, so that runs on other photos can share the cache.
            lambda: torch.cat([samples := pixels(sample_photos()), samples.flip(2)]),
        )

    def of_inputs(
        self,
        keys: Sequence[str],
        inputs: Callable[[list[int]], Tensor],
        calibration: Callable[[], Tensor],
    ) -> Cache:
        """`inputs` gives the batch that some keys stand for, and `calibration` a typical one."""
        in_int8 = self.device == "cpu" and len(keys) >= FEWEST_FOR_KERNELS

        @functools.cache  # a full cache needs no network
        def runner() -> Runner:
            return (in_int8 and self._on_kernels(calibration)) or self._in_pytorch

        cache = Cache(self.folder / "int8" if in_int8 else self.folder, keys)
        cache.fill(self.outputs[0], lambda batch: runner()(inputs(batch)))
        self.network.cpu()
        return cache

    def _in_pytorch(self, batch: Tensor) -> list[Entry]:
        return self._entries(self.network.to(self.device)(batch.to(self.device)))

    def _convert(self, samples: Tensor, folder: Path) -> None:
        log.info("converting the network to int8 for gla's kernels, once")
        inputs = {"pixels": samples[:TRACED_BATCH].clone()}
        graph = simplify(optimise(trace(self.network, inputs, self.outputs)))
        with staged_folder(folder) as staging:
            write_fused(Plan(graph, calibrate(graph, samples.numpy())), staging)

    def _on_kernels(self, calibration: Callable[[], Tensor]) -> Runner | None:
        folder, threads = self.folder / f"network-{VERSION}", torch.get_num_threads()
        if not folder.exists():
            self._convert(calibration(), folder)
        if not (folder / FUSED_LAYERS).exists():
            log.warning("this network does not suit gla's kernels, so the slower PyTorch runs it")
            return None
        parts = FusedParts(folder, self.outputs, threads, None)
        return lambda batch: self._entries(map(torch.from_numpy, parts.run(batch.numpy())))

    def _entries(self, outputs: Iterable[Tensor]) -> list[Entry]:
        return [dict(zip(self.outputs, each, strict=True)) for each in zip(*outputs, strict=True)]


def sha256_of_photo(photo: Path) -> str:
    try:
        return sha256_of_file(photo)
    except OSError as error:
        raise PhotoError(f"{photo}: {error.strerror}; check --photos") from error


def _pixels(photo: Path, size: int) -> np.ndarray:
    try:
        return load_pixels(photo, size).square
    except UnreadablePhoto as error:
        raise PhotoError(f"{photo}: {error}; mend or unlist it, and run again to go on") from error
