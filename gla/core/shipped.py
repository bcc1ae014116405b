"""The names of the models that ship in the package, and where their files are."""

import os
from pathlib import Path

from gla.errors import OptionError

DEFAULT_MODEL = "wide"
_MODELS = Path(__file__).parents[1] / "zoo" / "models"
MODEL_NAMES = tuple(sorted(found.parent.name for found in _MODELS.glob("*/checkpoint")))


def model_name(name: str) -> str:
    """The shipped model that `name`, which may be "default", stands for."""
    if name not in ("default", *MODEL_NAMES):
        raise OptionError(f"model must be one of default, {', '.join(MODEL_NAMES)}, not {name!r}")
    return DEFAULT_MODEL if name == "default" else name


def model_folder(name: str) -> Path:
    return _MODELS / model_name(name)


def shipped_checkpoint(name: str) -> Path:
    return model_folder(name) / "checkpoint"


def checkpoint_folder(name_or_path: str) -> Path:
    """A user's own checkpoint hides a shipped model of the same name, but never "default"."""
    is_own = os.path.exists(os.path.join(name_or_path, "config.json"))
    if name_or_path == "default" or (name_or_path in MODEL_NAMES and not is_own):
        return shipped_checkpoint(name_or_path)
    return Path(name_or_path)
