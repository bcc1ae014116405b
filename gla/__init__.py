"""Verified export and a fused runtime for the Global-Local Attention image captioner."""

import importlib
from typing import TYPE_CHECKING, Any

from gla.core.results import Backend, Caption, DetectedObject, FailedCaption
from gla.errors import BundleError, CheckpointError, GlaError, OptionError, ParityError, PhotoError
from gla.version import VERSION as __version__

if TYPE_CHECKING:
    from gla.captioner import Captioner

__all__ = [
    "Backend",
    "BundleError",
    "Caption",
    "Captioner",
    "CheckpointError",
    "DetectedObject",
    "FailedCaption",
    "GlaError",
    "OptionError",
    "ParityError",
    "PhotoError",
    "__version__",
]


def _notebook_html(caption: Caption) -> str:
    """How notebooks show a caption: the photo, and what each word looked at."""
    from gla.explain.markup import notebook_html

    return notebook_html(caption, caption._origin)


# Joined here, above both, because the layer that defines Caption may not import the one that draws.
Caption._repr_html_ = _notebook_html  # type: ignore[attr-defined]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the kernels run on a machine that has no Pillow.
    if name == "Captioner":
        from gla.captioner import Captioner

        return Captioner
    if name == "export":
        return importlib.import_module("gla.export")
    raise AttributeError(f"module 'gla' has no attribute {name!r}")
