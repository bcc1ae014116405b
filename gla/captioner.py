"""The front door: the runtime, plus the default model."""

import os

from gla.errors import BundleError
from gla.runtime.captioner import BundleCaptioner
from gla.runtime.settings import Settings
from gla.zoo.bundles import default_bundle


class Captioner(BundleCaptioner):
    """Captions photos from a bundle. One instance may be shared between threads.

    Args:
        bundle: a folder written by gla-export. None is the default model, which the first use
            exports into the cache folder.
        device: "auto", "cpu", "cuda" or "cuda:N".
        encoder: "tensorrt", "onnx-cuda", "cpu", or "auto", which is TensorRT on a GPU.
        decoder: "fused", "onnx", or "auto", which is fused unless that was not compiled.
        batch_size: photos encoded at once, 1 to 256. None is 4 on a CPU and 32 on a GPU.
        threads: CPU threads. None is as many as the process may use.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | None = None,
        device: str = "auto",
        *,
        encoder: str = "auto",
        decoder: str = "auto",
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        settings = Settings(device, encoder, decoder, batch_size, threads)
        if bundle is not None:
            super().__init__(bundle, settings)
            return
        cached = default_bundle(settings)
        try:
            super().__init__(cached, settings)
        except BundleError as error:
            raise BundleError(f"{error} (delete {cached}, and the next run does so)") from error
