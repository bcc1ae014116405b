"""Every preset, trained on the same features with the same options, into one folder."""

import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from gla.core.files import read_json
from gla.core.outputs import write_atomically
from gla.errors import GlaError
from gla.model.checkpoint import CONFIG, Checkpoint
from gla.training.examples import FeatureExamples
from gla.training.job import PROGRESS, save_trained
from gla.training.new_decoder import paper_decoder
from gla.training.presets import PRESETS
from gla.training.recipe import NewModel, Recipe
from gla.training.trainer import Lessons, chosen_options, fit

log = logging.getLogger("gla")
SETTINGS = "settings.json"


def check_folder(folder: Path) -> None:
    if folder.exists() and not (folder / SETTINGS).exists() and any(folder.iterdir()):
        raise GlaError(f"{folder} holds other files; give -o a new or empty folder")


def train_variants(recipe: Recipe, new: NewModel, folder: Path) -> dict[str, Path]:
    """Each preset's checkpoint. Those that an earlier run finished are kept."""
    images, photos, encoder = recipe.corpus.images, recipe.photos, recipe.encoder
    vocabulary, schedule = new.vocabulary(images), recipe.schedule
    data = FeatureExamples(images, photos, None, vocabulary, appearance_width=0).fingerprint()
    _claim(folder, asdict(new) | chosen_options(schedule) | {"data": data})
    for preset in PRESETS:
        if (folder / preset.name / CONFIG).exists():
            log.info("%s is already trained", preset.name)
            continue
        config, rows = encoder.pinned_config(), photos
        if preset.attends_to == "global":  # what the encoder would give without its detector
            config, rows = replace(config, objects=0), photos.cropped(1, encoder.scene_width)
        torch.manual_seed(schedule.seed)
        decoder = paper_decoder(preset, len(vocabulary), new.hidden_width, rows)
        model, output = Checkpoint(config, decoder, vocabulary), folder / preset.name
        lessons = Lessons(examples=FeatureExamples(images, rows, None, vocabulary, 0))
        fit(model, lessons, replace(schedule, preset=preset), output / PROGRESS, recipe.device)
        save_trained(model, output, half=False, force=False)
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
