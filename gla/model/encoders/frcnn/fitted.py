"""What a detector from `gla-train --fit-detector` says of itself, in its safetensors header.

A state dict holds neither anchors nor preprocessing, and a detector is wrong with any others.
"""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gla.errors import CheckpointError
from gla.model.encoders.configs import FasterRcnnConfig

ENTRY = "gla_detector"
SETTINGS = (
    *("detector_kind", "image_size", "anchor_sizes", "anchor_ratios", "labels"),
    *("mean", "std", "channel_order", "pixel_range"),
)


def metadata(config: FasterRcnnConfig) -> dict[str, str]:
    settings = {name: getattr(config, name) for name in SETTINGS}
    return {ENTRY: json.dumps({"settings": settings})}


def stated_settings(file: Path) -> dict[str, Any]:
    """Empty for any other file. If it cannot be read, loading its tensors will say why."""
    try:
        with safe_open(file, "numpy") as opened:
            text = (opened.metadata() or {})[ENTRY]
    except (OSError, SafetensorError, KeyError):
        return {}
    try:
        settings = json.loads(text)["settings"]
        return {name: settings[name] for name in SETTINGS}
    except (ValueError, KeyError, TypeError) as cause:
        raise CheckpointError(f"{file}: its {ENTRY} metadata is damaged: {cause!r}") from cause
