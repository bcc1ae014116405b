"""Every preset, trained on the same features with the same options, into one folder."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gla.core.files import read_json, write_atomically
from gla.datasets import CaptionedImage
from gla.errors import GlaError
from gla.model.encoders.base import Encoder
from gla.training.examples import FeatureExamples
from gla.training.feature_cache import PhotoFeatures
from gla.training.job import NewModel, fit_and_save, new_model
from gla.training.presets import PRESETS
from gla.training.trainer import Schedule, chosen_options

log = logging.getLogger("gla")
SETTINGS = "settings.json"


def check_folder(folder: Path) -> None:
    if folder.exists() and not (folder / SETTINGS).exists() and any(folder.iterdir()):
        raise GlaError(f"{folder} holds other files; give -o a new or empty folder")


def train_variants(
    images: Sequence[CaptionedImage],
    photos: PhotoFeatures,
    encoder: Encoder,
    new: NewModel,
    schedule: Schedule,
    folder: Path,
    device: str,
) -> dict[str, Path]:
    """Each preset's checkpoint. Those that an earlier run finished are kept."""
    vocabulary = new.vocabulary(images)
    data = FeatureExamples(images, photos, None, vocabulary, appearance_width=0).fingerprint()
    _claim(folder, asdict(new) | chosen_options(schedule) | {"data": data})
    for preset in PRESETS:
        if (folder / preset.name).exists():
            log.info("%s is already trained", preset.name)
            continue
        own, variant = replace(schedule, preset=preset), new.suited_to(preset)
        # What the encoder would give without its detector.
        rows = photos if variant.encoder.objects else photos.cropped(1, encoder.scene_width)
        examples = FeatureExamples(images, rows, None, vocabulary, appearance_width=0)
        model = new_model(variant, own, encoder, images, rows)
        fit_and_save(model, examples, own, folder / preset.name, device)
    return {preset.name: folder / preset.name for preset in PRESETS}


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """A table must not mix variants that were trained differently."""
    path, text = folder / SETTINGS, json.dumps(settings, indent=1)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())
    saved = read_json(path, GlaError)
    if not isinstance(saved, dict):
        raise GlaError(f"{path} is not gla's; give -o a new or empty folder")
    if changed := [name for name, value in json.loads(text).items() if saved.get(name) != value]:
        raise GlaError(
            f"{folder} is from a run that differs in {', '.join(changed)}; repeat that command to "
            "finish it, or give -o another folder"
        )
