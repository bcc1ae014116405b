"""What frozen networks give, computed once and kept as one small file an input."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn
from tqdm import tqdm

from gla.core.files import cache_folder, key_of, sha256_of_file, write_atomically
from gla.errors import PhotoError
from gla.model.encoders.base import Encoder
from gla.photos.pixels import UnreadablePhoto, load_pixels
from gla.version import PREPROCESSING

log = logging.getLogger("gla")
BATCH_SIZE = 8
Input = TypeVar("Input")


class PhotoFeatures(NamedTuple):
    features: Tensor  # [N, F, D] fp16
    mask: Tensor  # [N, F] bool

    def cropped(self, rows: int, width: int) -> "PhotoFeatures":
        return PhotoFeatures(self.features[:, :rows, :width], self.mask[:, :rows])


def weights_digest(network: nn.Module) -> str:
    """Part of a cache's key, since a name on a hub or a folder can come to hold other weights."""
    digest = hashlib.sha256()
    for weight in network.parameters():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def feature_folder(encoder: Encoder) -> Path:
    # The weights stand for the commit, so writing one out after a hub name changes nothing.
    config = {
        key: value.partition("@")[0] if isinstance(value, str) else value
        for key, value in asdict(encoder.config).items()
    }
    return cache_folder() / "features" / key_of(config, weights_digest(encoder), PREPROCESSING)


def cached_features(encoder: Encoder, photos: Sequence[Path], device: str) -> PhotoFeatures:
    def compute(pixels: Tensor) -> dict[str, Tensor]:
        encoding = encoder(pixels)
        return {"features": encoding.features, "mask": encoding.mask}

    if not photos:
        features = torch.empty(0, encoder.rows, encoder.feature_width, dtype=torch.float16)
        return PhotoFeatures(features, torch.empty(0, encoder.rows, dtype=torch.bool))
    tables = [float(table.double().sum()) for table in encoder.tables().values()]
    folder = feature_folder(encoder) / (key_of(tables) if tables else "")
    return PhotoFeatures(**cached_for_photos(folder, encoder, compute, photos, device))


def cached_for_photos(
    folder: Path,
    encoder: Encoder,
    compute: Callable[[Tensor], dict[str, Tensor]],
    photos: Sequence[Path],
    device: str,
) -> dict[str, Tensor]:
    """What `compute`, a part of `encoder`, gives for `photos`, which are known by content."""

    def from_files(files: Sequence[Path]) -> dict[str, Tensor]:
        pixels = np.stack([photo_pixels(file, encoder.config.image_size) for file in files])
        return compute(torch.from_numpy(pixels).to(device))

    encoder.to(device)
    found = cached_tensors(folder, photos, list(map(sha256_of_photo, photos)), from_files, "photo")
    encoder.cpu()
    return found


def cached_tensors(
    folder: Path,
    inputs: Sequence[Input],
    keys: Sequence[str],
    compute: Callable[[Sequence[Input]], dict[str, Tensor]],
    unit: str,
) -> dict[str, Tensor]:
    """Tensors with a row for each input, floats in fp16. A killed run loses at most one batch."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = [folder / f"{key}.safetensors" for key in keys]
    result: dict[str, Tensor] = {}

    def keep(index: int, tensors: dict[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            if name not in result:
                result[name] = tensor.new_empty(len(inputs), *tensor.shape)
            result[name][index] = tensor

    missing = []
    for index, entry in enumerate(entries):
        try:
            keep(index, load(entry.read_bytes()))
        except (FileNotFoundError, SafetensorError):
            missing.append(index)
    log.info(
        "features: %d cached in %s, %d to compute", len(inputs) - len(missing), folder, len(missing)
    )

    with tqdm(
        total=len(missing), desc="features", unit=unit, mininterval=2, disable=not missing
    ) as bar:
        for first in range(0, len(missing), BATCH_SIZE):
            batch = missing[first : first + BATCH_SIZE]
            with torch.no_grad():
                found = compute([inputs[index] for index in batch])
            found = {n: (t.half() if t.is_floating_point() else t).cpu() for n, t in found.items()}
            for row, index in enumerate(batch):
                keep(index, tensors := {name: t[row].clone() for name, t in found.items()})
                write_atomically(entries[index], save(tensors))
            bar.update(len(batch))
    return result


def sha256_of_photo(photo: Path) -> str:
    try:
        return sha256_of_file(photo)
    except OSError as error:
        raise PhotoError(f"{photo}: {error.strerror}; check --photos") from error


def photo_pixels(photo: Path, size: int) -> np.ndarray:
    try:
        return load_pixels(photo, size).square
    except UnreadablePhoto as error:
        raise PhotoError(f"{photo}: {error}; mend or unlist it, and run again to go on") from error
