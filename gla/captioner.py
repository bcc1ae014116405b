"""The front door: the runtime, plus the shipped models."""

import contextlib
import logging
import os
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gla.core.results import Caption, FailedCaption
from gla.errors import BundleError
from gla.runtime.captioner import BundleCaptioner
from gla.runtime.settings import Settings
from gla.zoo.bundles import naming_the_remedy
from gla.zoo.choosing import FORMER_DEFAULT, choose_bundle, named_bundle

log = logging.getLogger("gla")


class Captioner(BundleCaptioner):
    """Captions photos from a bundle. One instance may be shared between threads.

    A pickled Captioner opens its bundle again in the process that unpickles it, once.

    Args:
        bundle: a folder written by gla-export or gla-fetch. With neither `bundle` nor `model`,
            it is the one that GLA_BUNDLE names, or else the default model.
        device: "auto", "cpu", "cuda" or "cuda:N".
        model: a shipped model: "default", "wide" or "coco-small". Its first use downloads its
            pretrained weights, and builds its bundle in the cache folder.
        precision: of a shipped model: "fp32", "fp16" or "int8". None is int8 on a CPU and fp32
            on a GPU.
        encoder: "tensorrt" or "onnx-cuda" on a GPU; "fused" or "onnx-cpu" on a CPU, or "cpu" for
            fused where it suits; or "auto", which is TensorRT on a GPU and otherwise "cpu".
        decoder: "fused", "onnx", or "auto", which is fused unless that was not compiled.
        batch_size: photos encoded at once, 1 to 256. None is 4 on a CPU and 32 on a GPU.
        threads: CPU threads. None is as many as the process may use, by affinity and cgroup quota.

    Attributes:
        backend: the encoder, decoder, device and precision that really run.
        fingerprint: a short string that is equal for copies of a bundle, to key stored captions by.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | None = None,
        device: str = "auto",
        *,
        model: str | None = None,
        precision: str | None = None,
        encoder: str = "auto",
        decoder: str = "auto",
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        self._settings = Settings(device, encoder, decoder, batch_size, threads)
        folder = choose_bundle(bundle, model, precision, self._settings)
        is_shipped = named_bundle(bundle, model) is None
        self._is_default = is_shipped and model is None
        self._former_default: Captioner | None = None
        self._opening = threading.Lock()
        with naming_the_remedy(folder) if is_shipped else contextlib.nullcontext():
            super().__init__(folder, self._settings)

    def caption_features(
        self, features: ArrayLike, mask: ArrayLike | None = None, **options: Any
    ) -> Caption | list[Caption | FailedCaption]:
        if self._is_default and self._are_of_the_former_default(features):
            return self._open_former_default().caption_features(features, mask, **options)
        return super().caption_features(features, mask, **options)

    caption_features.__doc__ = BundleCaptioner.caption_features.__doc__

    def close(self) -> None:
        """Let go of the model. Batches in flight finish first."""
        with self._opening:
            if self._former_default:
                self._former_default.close()
            super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._bundle.folder, self._settings, self.fingerprint, self._is_default)

    def _are_of_the_former_default(self, features: ArrayLike) -> bool:
        """Programs that name no model, and computed their features for that one, keep working."""
        if self._bundle.manifest.decoder.feature_width != FORMER_DEFAULT.feature_width:
            with contextlib.suppress(ValueError):  # ragged lists, which are refused later
                return np.shape(features)[-1:] == (FORMER_DEFAULT.feature_width,)
        return False

    def _open_former_default(self) -> "Captioner":
        self._open_stages()
        with self._opening:
            if self._former_default is None:
                name, precision = FORMER_DEFAULT.model, FORMER_DEFAULT.precision
                log.warning(
                    "these features are %s's, so it captions them; pass model=%r", name, name
                )
                self._former_default = Captioner(
                    model=name, precision=precision, **asdict(self._settings)
                )
            return self._former_default


_unpickled: dict[tuple[Any, ...], Captioner] = {}


def _reopened(folder: Path, settings: Settings, fingerprint: str, is_default: bool) -> Captioner:
    """A process pool pickles a bound method again for each task, so the last one opened is kept."""
    key = (os.getpid(), folder, settings, fingerprint, is_default)
    captioner = _unpickled.get(key)
    if captioner is None or captioner._stages is None:
        captioner = Captioner(folder, **asdict(settings))
        if captioner.fingerprint != fingerprint:
            captioner.close()
            raise BundleError(f"{folder} is no longer the bundle that this Captioner was made from")
        captioner._is_default = is_default
        _unpickled.clear()
        _unpickled[key] = captioner
    return captioner
