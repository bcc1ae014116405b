"""Every preset, trained on the same features with the same options, into one folder."""

import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gla.core.files import read_json
from gla.core.outputs import write_atomically
from gla.errors import GlaError
from gla.model.checkpoint import CONFIG, Checkpoint
from gla.training.caption_tokens import EndToEndExamples
from gla.training.examples import FeatureExamples
from gla.training.job import PROGRESS, save_trained
from gla.training.new_decoder import paper_decoder
from gla.training.presets import END_TO_END, GLA, PRESETS, Preset
from gla.training.recipe import NewModel, Recipe
from gla.training.trainer import Lessons, chosen_options, fit

log = logging.getLogger("gla")
SETTINGS = "settings.json"


class Run(NamedTuple):
    variant: str
    checkpoint: Path


def check_folder(folder: Path) -> None:
    if folder.exists() and not (folder / SETTINGS).exists() and any(folder.iterdir()):
        raise GlaError(f"{folder} holds other files; give -o a new or empty folder")


def train_variants(recipe: Recipe, new: NewModel, folder: Path, seeds: int) -> list[Run]:
    """Those of Table 1 get `seeds` runs each. What an earlier call finished is kept."""
    images, photos, encoder = recipe.corpus.images, recipe.photos, recipe.encoder
    vocabulary, tables = new.vocabulary(images), encoder.tables()
    examples = FeatureExamples(images, photos, None, vocabulary, appearance_width=0)
    _claim(folder, asdict(new) | chosen_options(recipe.schedule) | {"data": examples.fingerprint()})

    def train(preset: Preset, repeat: int, last_pass: EndToEndExamples | None = None) -> Run:
        name = END_TO_END if last_pass else preset.name
        schedule = replace(recipe.schedule, preset=preset, seed=recipe.schedule.seed + repeat)
        output = folder / (f"{name}.seed{schedule.seed}" if repeat else name)
        if (output / CONFIG).exists():
            log.info("%s is already trained", output.name)
            return Run(name, output)
        config, rows, own = encoder.pinned_config(), photos, examples
        if preset.attends_to == "global" and not tables:  # such an encoder can drop its detector
            config, rows = replace(config, objects=0), photos.cropped(1, encoder.scene_width)
            own = FeatureExamples(images, rows, None, vocabulary, appearance_width=0)
        torch.manual_seed(schedule.seed)
        decoder = paper_decoder(preset, len(vocabulary), new.hidden_width, rows)
        model = Checkpoint(config, decoder, vocabulary, encoder_tables=tables)
        lessons = Lessons(examples=own, last_pass=last_pass)
        fit(model, lessons, schedule, output / PROGRESS, recipe.device)
        if last_pass:
            model = replace(model, encoder_tables=tables | last_pass.tables())
        save_trained(model, output, half=False, force=False)
        return Run(name, output)

    runs = [train(preset, 0) for preset in PRESETS]
    runs += [train(preset, n) for n in range(1, seeds) for preset in PRESETS if not preset.emb]
    if end_to_end := recipe.end_to_end(examples.captions):
        runs.append(train(GLA, 0, end_to_end))
    return runs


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
