"""The file from which a run goes on after a kill."""

import io
import logging
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from gla.core.files import write_atomically
from gla.errors import GlaError

log = logging.getLogger("gla")
SAVE_EVERY_SECONDS = 60.0
Parts = Mapping[str, torch.nn.Module | torch.optim.Optimizer]


def save_progress(path: Path, run: str, parts: Parts, values: Mapping[str, Any]) -> None:
    """`run` is a key of all that decides the result, and `values` include the "step"."""
    buffer = io.BytesIO()
    states = {name: part.state_dict() for name, part in parts.items()}
    torch.save({"run": run, **values, **states}, buffer)
    write_atomically(path, buffer.getvalue())


def resume(path: Path, run: str, parts: Parts) -> dict[str, Any]:
    """Restores `parts`, and gives the values that were saved with them: none if no file is."""
    if not path.exists():
        return {}
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as cause:
        raise GlaError(f"{path} is damaged or not gla's; move it away to start again") from cause
    if not isinstance(saved, dict) or saved.pop("run", None) != run:
        raise GlaError(
            f"{path} is from a run with other data or options; repeat that command to finish it, "
            "or move the file away to start again"
        )
    for name, part in parts.items():
        part.load_state_dict(saved.pop(name))
    log.info("resuming at step %d from %s", saved["step"], path)
    return saved
