"""The checkpoint that ships in the package, and its bundle in the user's cache."""

import logging
import shutil
from pathlib import Path

from gla.bundle.manifest import FORMAT_VERSION, WEIGHT_LAYOUT
from gla.core.files import cache_folder, key_of, sha256_of_file
from gla.core.shipped import checkpoint_folder as checkpoint_folder
from gla.core.shipped import shipped_checkpoint
from gla.errors import GlaError, needing_extra
from gla.runtime.backends import check_gpu_is_there
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import Settings

log = logging.getLogger("gla")
DEFAULT_CHECKPOINT = shipped_checkpoint("default")


def default_bundle(settings: Settings) -> Path:
    """Export the default model if the cache lacks it. Of two processes, one waits for the other."""
    checksums = [sha256_of_file(file) for file in sorted(DEFAULT_CHECKPOINT.iterdir())]
    bundle = (
        cache_folder() / "bundles" / f"default-{key_of(checksums, FORMAT_VERSION, WEIGHT_LAYOUT)}"
    )
    if bundle.is_dir():
        return bundle

    import_onnxruntime()
    check_gpu_is_there(settings)
    with needing_extra("export", "with no bundle named, exporting the default model"):
        from filelock import FileLock

        try:
            bundle.parent.mkdir(parents=True, exist_ok=True)
            log.warning(
                "exporting the default model to %s; this happens once, downloads 255 MB and takes "
                "a few minutes",
                bundle,
            )
            with FileLock(bundle.with_suffix(".lock")):
                if not bundle.is_dir():
                    _export(bundle, settings)
        except OSError as error:
            raise GlaError(
                f"cannot export the default model to {bundle.parent}: {error.strerror or error}; "
                "set GLA_CACHE_DIR to a writable folder, or name a bundle"
            ) from error
    return bundle


def _export(bundle: Path, settings: Settings) -> None:
    from gla.export.exporter import export_checkpoint

    for left_by_a_kill in bundle.parent.glob(f".{bundle.name}.*"):
        shutil.rmtree(left_by_a_kill)
    export_checkpoint(DEFAULT_CHECKPOINT, bundle, settings=settings)
