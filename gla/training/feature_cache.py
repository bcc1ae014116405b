"""Encoder features, computed once and kept as one small file a photo."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor
from tqdm import tqdm

from gla.core.files import cache_folder, key_of, sha256_of_file, write_atomically
from gla.errors import PhotoError
from gla.model.encoders.base import Encoder
from gla.photos.pixels import UnreadablePhoto, load_pixels
from gla.version import PREPROCESSING

log = logging.getLogger("gla")
BATCH_SIZE = 8


class PhotoFeatures(NamedTuple):
    features: Tensor  # [N, F, D] fp16
    mask: Tensor  # [N, F] bool


def feature_folder(encoder: Encoder) -> Path:
    """Keyed by the weights too, since a name on a hub or a folder can come to hold other ones."""
    digest = hashlib.sha256()
    for weight in encoder.parameters():
        digest.update(weight.detach().cpu().numpy().tobytes())
    key = key_of(asdict(encoder.config), digest.hexdigest(), PREPROCESSING)
    return cache_folder() / "features" / key


def cached_features(encoder: Encoder, photos: Sequence[Path], device: str) -> PhotoFeatures:
    """Features of `photos`, which are known by content. A killed run loses at most one batch."""
    folder = feature_folder(encoder)
    folder.mkdir(parents=True, exist_ok=True)
    entries = [folder / f"{_sha256_of_photo(photo)}.safetensors" for photo in photos]
    rows = 1 + encoder.config.objects
    result = PhotoFeatures(
        torch.empty(len(photos), rows, encoder.feature_width, dtype=torch.float16),
        torch.empty(len(photos), rows, dtype=torch.bool),
    )

    missing = []
    for index, entry in enumerate(entries):
        try:
            saved = load(entry.read_bytes())
            result.features[index], result.mask[index] = saved["features"], saved["mask"]
        except (FileNotFoundError, SafetensorError):
            missing.append(index)
    log.info(
        "features: %d cached in %s, %d to compute", len(photos) - len(missing), folder, len(missing)
    )

    encoder.to(device)
    with tqdm(
        total=len(missing), desc="features", unit="photo", mininterval=2, disable=not missing
    ) as bar:
        for first in range(0, len(missing), BATCH_SIZE):
            batch = missing[first : first + BATCH_SIZE]
            pixels = np.stack([_pixels(photos[i], encoder.config.image_size) for i in batch])
            with torch.no_grad():
                encoding = encoder(torch.from_numpy(pixels).to(device))
            result.features[batch] = encoding.features.to("cpu", torch.float16)
            result.mask[batch] = encoding.mask.cpu()
            for index in batch:
                saved = {"features": result.features[index], "mask": result.mask[index]}
                write_atomically(entries[index], save(saved))
            bar.update(len(batch))
    return result


def _sha256_of_photo(photo: Path) -> str:
    try:
        return sha256_of_file(photo)
    except OSError as error:
        raise PhotoError(f"{photo}: {error.strerror}; check --photos") from error


def _pixels(photo: Path, size: int) -> np.ndarray:
    try:
        return load_pixels(photo, size).square
    except UnreadablePhoto as error:
        raise PhotoError(f"{photo}: {error}; mend or unlist it, and run again to go on") from error
