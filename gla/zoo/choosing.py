"""Which bundle a user's options stand for, and what to run if that one fails on the GPU."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gla.bundle.reader import Bundle, read_manifest, start_opening
from gla.core.folded import MATRIX_TYPES
from gla.core.shipped import model_name
from gla.errors import BundleError, GlaError, OptionError
from gla.kernels.cuda.gpu import Gpu
from gla.runtime.backends import Stages, check_gpu_is_there, open_gpu_stages, open_stages
from gla.runtime.settings import CPU_ENCODERS, Settings
from gla.zoo.bundles import cached_bundle_with, naming_the_remedy, shipped_bundle

log = logging.getLogger("gla")


class FormerDefault(NamedTuple):
    model: str
    precision: str
    fingerprint: str  # of its bundle, if torch 2.14 exported that


# A .job file that names no model is from the first release, which ran this one.
FORMER_DEFAULT = FormerDefault("coco-small", "fp32", "099bcb7986a32815")


def open_chosen(
    bundle: str | os.PathLike[str] | None,
    model: str | None,
    precision: str | None,
    settings: Settings,
) -> tuple[Bundle, Stages]:
    """Open what `choose_bundle` gives. If the GPU fails, a CPU gets its own default instead."""
    folder = choose_bundle(bundle, model, precision, settings)
    if named_bundle(bundle, model) is not None:
        return (opened := start_opening(folder)), open_stages(opened, settings)
    if precision is None and _default_precision(settings) == "fp16":
        with naming_the_remedy(folder):
            if stages := open_gpu_stages(opened := start_opening(folder), settings, (GlaError,)):
                return opened, stages
        settings = replace(settings, device="cpu")
        folder = model_bundle(model_name(model or "default"), None, settings)
    with naming_the_remedy(folder):
        return (opened := start_opening(folder)), open_stages(opened, settings)


def choose_bundle(
    bundle: str | os.PathLike[str] | None,
    model: str | None,
    precision: str | None,
    settings: Settings,
    *,
    for_cluster: bool = False,
) -> Path:
    """The folder of `bundle`, or else of `model`, or else of GLA_BUNDLE, or else of the default.

    With `for_cluster`, a GPU need not be on this machine, since the workers may have their own.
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
    """The folder that the user named, or None if a shipped model is to run."""
    if bundle is not None:
        return Path(bundle)
    named = os.environ.get("GLA_BUNDLE")
    return Path(os.path.expanduser(named)) if named and model is None else None


def model_bundle(
    model: str, precision: str | None, settings: Settings, *, for_cluster: bool = False
) -> Path:
    """A shipped model's bundle. Under "cuda" it is a GPU's, even if this machine has none."""
    for_gpu = (for_cluster and settings.may_use_gpu) or _uses_gpu(settings)
    return shipped_bundle(model, precision or _default_precision(settings), for_gpu=for_gpu)


def bundle_of_earlier_job(fingerprint: str) -> Path | None:
    """The bundle that a job of an earlier release began with, if it is cached or can be built."""
    cached = cached_bundle_with(fingerprint)
    if cached is None and fingerprint == FORMER_DEFAULT.fingerprint:
        return shipped_bundle(FORMER_DEFAULT.model, FORMER_DEFAULT.precision)
    return cached


def _default_precision(settings: Settings) -> str:
    return "fp16" if settings.encoder not in CPU_ENCODERS and _uses_gpu(settings) else "int8"


def _uses_gpu(settings: Settings) -> bool:
    return settings.needs_gpu or (settings.may_use_gpu and _has_gpu(settings))


def _has_gpu(settings: Settings) -> bool:
    try:
        Gpu(settings.gpu_index).close()
    except GlaError:  # a busy one too; opening the bundle says why it is not used
        return False
    return True
