"""The front door: the runtime, plus the shipped models."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gla.errors import BundleError, naming_lack_of_memory
from gla.runtime.captioner import BundleCaptioner
from gla.runtime.settings import Settings
from gla.zoo.choosing import open_chosen


class Captioner(BundleCaptioner):
    """Captions photos from a bundle. One instance may be shared between threads.

    A pickled Captioner opens its bundle again in the process that unpickles it, once.

    Args:
        bundle: a folder written by gla-export or gla-fetch. With neither `bundle` nor `model`,
            it is the one that GLA_BUNDLE names, or else the default model.
        device: "auto", "cpu", "cuda" or "cuda:N".
        model: a shipped model: "default", "wide" or "coco-small". Its first use downloads its
            pretrained weights, and builds its bundle in the cache folder.
        precision: of a shipped model: "fp32", "fp16" or "int8". None is int8 on a CPU and fp16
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
        with naming_lack_of_memory():
            super().__init__(open_chosen(bundle, model, precision, self._settings), self._settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._bundle.folder, self._settings, self.fingerprint)


_unpickled: dict[tuple[Any, ...], Captioner] = {}


def _reopened(folder: Path, settings: Settings, fingerprint: str) -> Captioner:
    """A process pool pickles a bound method again for each task, so the last one opened is kept."""
    key = (os.getpid(), folder, settings, fingerprint)
    captioner = _unpickled.get(key)
    if captioner is None or captioner._stages is None:
        captioner = Captioner(folder, **asdict(settings))
        if captioner.fingerprint != fingerprint:
            captioner.close()
            raise BundleError(f"{folder} is no longer the bundle that this Captioner was made from")
        _unpickled.clear()
        _unpickled[key] = captioner
    return captioner
