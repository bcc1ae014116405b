"""Which bundle, or which checkpoint, a user's options stand for."""

import os
from pathlib import Path
from typing import NamedTuple

from gla.bundle.reader import Bundle, read_manifest
from gla.core.folded import MATRIX_TYPES
from gla.core.shipped import MODEL_NAMES, checkpoint_folder, model_name, shipped_checkpoint
from gla.core.vocabulary import Vocabulary
from gla.errors import BundleError, CheckpointError, GpuUnavailableError, OptionError
from gla.kernels.cuda.gpu import Gpu
from gla.runtime.backends import check_gpu_is_there
from gla.runtime.settings import Settings
from gla.zoo.bundles import cached_bundle_with, shipped_bundle


class FormerDefault(NamedTuple):
    model: str
    precision: str
    feature_width: int
    fingerprint: str  # with torch 2.14; other versions traced other bytes


# What ran with no bundle named, before there was a choice of models.
FORMER_DEFAULT = FormerDefault("coco-small", "fp32", 1121, "099bcb7986a32815")


def choose_bundle(
    bundle: str | os.PathLike[str] | None,
    model: str | None,
    precision: str | None,
    settings: Settings,
    *,
    for_cluster: bool = False,
) -> Path:
    """`bundle`, or else `model`, or else GLA_BUNDLE, or else the default model.

    The workers of a cluster may have GPUs though this machine has none.
    """
    if precision is not None and precision not in tuple(MATRIX_TYPES):
        raise OptionError(f"precision must be one of {', '.join(MATRIX_TYPES)}, not {precision!r}")
    if bundle is not None and model is not None:
        raise OptionError("name a bundle or a shipped model, not both")
    if (folder := named_bundle(bundle, model)) is None:
        name = model_name("default" if model is None else model)
        if not for_cluster:
            check_gpu_is_there(settings)
        return model_bundle(name, precision, settings, for_cluster=for_cluster)
    if bundle is None and not folder.is_dir():
        raise BundleError(f"GLA_BUNDLE is {folder}, which is no folder; correct it, or unset it")
    if precision and (found := read_manifest(folder).precision) != precision:
        raise OptionError(
            f"the bundle {folder} is in {found}, not {precision}; only a shipped model's "
            "precision can be chosen here"
        )
    return folder


def named_bundle(bundle: str | os.PathLike[str] | None, model: str | None) -> Path | None:
    if bundle is not None:
        return Path(bundle)
    named = os.environ.get("GLA_BUNDLE")
    return Path(os.path.expanduser(named)) if named and model is None else None


def model_bundle(
    model: str, precision: str | None, settings: Settings, *, for_cluster: bool = False
) -> Path:
    """A shipped model's bundle for `settings`. A GPU that they insist on need not be there."""
    on_gpu = settings.needs_gpu or (settings.may_use_gpu and _has_gpu(settings))
    for_gpu = on_gpu or (for_cluster and settings.may_use_gpu)
    return shipped_bundle(model, precision or ("fp32" if on_gpu else "int8"), for_gpu=for_gpu)


def bundle_of_earlier_job(fingerprint: str) -> Path | None:
    """The shipped model that a job began with, perhaps under another release's defaults."""
    cached = cached_bundle_with(fingerprint)
    if cached is None and fingerprint == FORMER_DEFAULT.fingerprint:
        return shipped_bundle(FORMER_DEFAULT.model, FORMER_DEFAULT.precision)
    return cached


def checkpoint_for(name_or_path: str, bundle: Bundle) -> Path:
    """Beside a bundle of any shipped model, "default" is that one: it may once have been."""
    if name_or_path == "default":
        for folder in map(shipped_checkpoint, MODEL_NAMES):
            if Vocabulary.read(folder / "vocabulary.json", CheckpointError) == bundle.vocabulary:
                return folder
    return checkpoint_folder(name_or_path)


def _has_gpu(settings: Settings) -> bool:
    try:
        Gpu(settings.gpu_index).close()
    except GpuUnavailableError:
        return False
    return True
