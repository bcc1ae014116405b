"""SigLIP's patches of the training photos."""

from collections.abc import Sequence
from pathlib import Path

from gla.core.files import cache_folder, key_of
from gla.model.encoders.regions.siglip import Patches
from gla.training.cache import Cache, weights_digest
from gla.training.frozen import Frozen
from gla.version import PREPROCESSING


def cached_patches(network: Patches, size: int, photos: Sequence[Path], device: str) -> Cache:
    folder = cache_folder() / "patches" / key_of(weights_digest(network), PREPROCESSING)
    frozen = Frozen(network=network, outputs=("patches",), folder=folder, device=device)
    return frozen.of_photos(photos, size)
