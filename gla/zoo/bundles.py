"""The shipped models' bundles in the user's cache."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from gla.bundle.manifest import FORMAT_VERSION, WEIGHT_LAYOUT
from gla.bundle.reader import read_manifest
from gla.core.files import cache_folder, key_of, sha256_of_file
from gla.core.outputs import staged_folder
from gla.core.shipped import model_folder, model_name
from gla.errors import BundleError, GlaError, naming_lack_of_memory, needing_extra
from gla.runtime.onnx_session import import_onnxruntime
from gla.version import VERSION
from gla.zoo.recipe import RECIPE

log = logging.getLogger("gla")


def shipped_bundle(model: str, precision: str, *, for_gpu: bool = False) -> Path:
    """Build it if the cache lacks it. `for_gpu` matters only in int8, where it adds an encoder."""
    name, for_gpu = model_name(model), for_gpu and precision == "int8"
    # The recipe holds the checksums of everything else that the bundle is made from.
    recipe = sha256_of_file(model_folder(name) / RECIPE)
    key = key_of(recipe, for_gpu, VERSION, FORMAT_VERSION, WEIGHT_LAYOUT)
    bundle = _bundles_folder() / f"{name}-{precision}-{key}"
    try:
        if not bundle.is_dir():
            with naming_lack_of_memory():
                _build(name, bundle, precision, for_gpu)
    except OSError as error:
        raise GlaError(
            f"cannot build the model {name} in {cache_folder()}: {error.strerror or error}; set "
            "GLA_CACHE_DIR to a writable folder with 2 GB free, or name a bundle"
        ) from error
    return bundle


@contextlib.contextmanager
def naming_the_remedy(cached: Path) -> Iterator[None]:
    """For opening a bundle of the cache, which the user did not export and cannot copy again."""
    try:
        with naming_lack_of_memory():
            yield
    except BundleError as error:
        raise BundleError(f"{error} (delete {cached}, and the next run builds it)") from error


def cached_bundle_with(fingerprint: str) -> Path | None:
    """Earlier releases' bundles count too."""
    for folder in sorted(_bundles_folder().glob("[!.]*/")):
        with contextlib.suppress(BundleError):
            if read_manifest(folder).fingerprint == fingerprint:
                return folder
    return None


def _bundles_folder() -> Path:
    return cache_folder() / "bundles"


def _build(name: str, bundle: Path, precision: str, for_gpu: bool) -> None:
    import_onnxruntime()
    with needing_extra("cpu", "building a shipped model"):
        from filelock import FileLock, Timeout

        from gla.zoo.building import build_bundle

    # One lock for all bundles, since they share downloads and each takes gigabytes to build.
    bundle.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(bundle.parent / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.warning("waiting for another process, which is building a model in %s", cache_folder())
        held = lock.acquire()
    with held:
        if not bundle.is_dir():
            log.warning("building the model %s in %s, once, as %s", name, precision, bundle)
            with staged_folder(bundle) as staging:
                build_bundle(model_folder(name), staging, precision, for_gpu=for_gpu)
