"""From data files to a checkpoint."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from gla.core.outputs import check_target, refuse_inputs
from gla.datasets import CaptionedImage
from gla.errors import GlaError
from gla.model.checkpoint import FILES, Checkpoint, LoadedModel, load_checkpoint, save_checkpoint
from gla.model.state_files import first_few
from gla.training.caption_tokens import MOST_WORDS, CaptionTokens, Examples
from gla.training.data import Data, read_corpus
from gla.training.examples import FeatureExamples
from gla.training.held_out import HeldOut, captions_of
from gla.training.loop import Schedule, choose_device
from gla.training.presets import Preset
from gla.training.recipe import NewModel, Recipe
from gla.training.trainer import Lessons, fit

log = logging.getLogger("gla")
PROGRESS = "training.progress"  # inside the output folder, which may be all that a container keeps
# A few photos in large batches would make too few steps to learn from.
LARGEST_BATCH, SMALLEST_BATCH, STEPS_A_PASS = 128, 8, 12


@dataclass(frozen=True, kw_only=True)
class Job:
    data: Data
    schedule: Schedule
    output: Path
    device: str = "auto"
    half: bool = False
    force: bool = False

    def train(self, new: NewModel) -> None:
        self._check_output()
        kind = Recipe.of(new.encoder, preset := self.schedule.preset)
        kind.check(self.data, new.encoder, preset, is_new=True)
        device, corpus = choose_device(self.device), read_corpus(self.data)
        torch.manual_seed(self.schedule.seed)
        recipe = kind(corpus, kind.new_encoder(new.encoder, preset), self.schedule, device)
        self._fit(recipe, recipe.new_model(new), None)

    def fine_tune(self, folder: Path, most_new_words: int) -> None:
        self._check_output(folder)
        base = _model_to_go_on(folder, self.schedule.preset)
        kind = Recipe.of(base.encoder_config)
        kind.check(self.data, base.encoder_config, self.schedule.preset, is_new=False)
        device, corpus = choose_device(self.device), read_corpus(self.data)
        corpus.spell_for(base.vocabulary)
        words = corpus.unknown_words(base.vocabulary)[:most_new_words]
        log.info("%d new words join the vocabulary: %s", len(words), first_few(words) or "none")
        recipe = kind(corpus, LoadedModel.of(base).encoder, self.schedule, device)
        self._fit(recipe, recipe.widened(base, words), base)

    def _check_output(self, *other_inputs: Path) -> None:
        refuse_inputs(self.output, [*other_inputs, *self.data.paths()], FILES)
        check_target(self.output, force=self.force, kind="checkpoint", contents=FILES)

    def _fit(self, recipe: Recipe, model: Checkpoint, base: Checkpoint | None) -> None:
        examples, schedule, photos = recipe.examples(model), self.schedule, recipe.corpus.held_out
        _warn_of_losses(recipe.corpus.images, examples.captions)
        if not schedule.batch_size:
            suits = max(len(examples.captions.tokens) // STEPS_A_PASS, SMALLEST_BATCH)
            schedule = replace(schedule, batch_size=min(suits, LARGEST_BATCH))
        held_out = HeldOut(photos, recipe.features(photos.files), model) if photos.files else None
        if self.data.hold_out and self.data.photos and not held_out:
            log.warning("there are too few photos to hold any out, so the last pass is kept")
        before = {"before:": held_out.captions(base)} if held_out and base else {}
        lessons = Lessons(
            examples=examples,
            held_out=held_out,
            rehearsal=_rehearsal(recipe, base, model) if base else None,
            first_new_word=len(base.vocabulary) if base else None,
        )

        fit(model, lessons, schedule, self.output / PROGRESS, recipe.device)
        config = recipe.encoder.pinned_config()
        model = replace(recipe.finished(model), encoder_config=config, untrained=False)
        save_trained(model, self.output, half=self.half, force=self.force)
        if held_out:
            held_out.show(before | {"after:": held_out.captions(model)})


def save_trained(model: Checkpoint, output: Path, *, half: bool, force: bool) -> None:
    save_checkpoint(model, output, torch.float16 if half else torch.float32, force=force)
    (output / PROGRESS).unlink(missing_ok=True)
    log.info("saved %s", output)


def _rehearsal(recipe: Recipe, base: Checkpoint, model: Checkpoint) -> Examples | None:
    """The base model's own captions of other things, lest it call everything by the new words."""
    if recipe.schedule.self_critical or (rows := recipe.rehearsal(model)) is None:
        return None
    images = [CaptionedImage(0, None, [words]) for words, _ in captions_of(base, rows)]
    return FeatureExamples(images, rows, None, model.vocabulary, 0)


def _warn_of_losses(images: list[CaptionedImage], tokens: CaptionTokens) -> None:
    if cut := sum(len(caption) > MOST_WORDS for image in images for caption in image.captions):
        log.warning("captions of which only the first %d words are learnt: %d", MOST_WORDS, cut)
    if unknown := int((tokens.tokens == tokens.unknown).sum()):
        log.warning(
            "uses of words that are not learnt, since the vocabulary is full: %d; --words, or "
            "--new-words with --init, sets its size",
            unknown,
        )


def _model_to_go_on(folder: Path, preset: Preset | None) -> Checkpoint:
    model = load_checkpoint(folder)
    if "<unk>" not in model.vocabulary.words:
        raise GlaError(f"{folder}: its vocabulary needs the word <unk> to be trained further")
    attends_to, has_emb = model.decoder.config.attends_to, bool(model.decoder.config.context_width)
    if preset and (attends_to, has_emb) != (preset.attends_to, preset.emb):
        raise GlaError(
            f"{folder} is no {preset.name}: it attends to {attends_to} rows and has "
            f"{'an' if has_emb else 'no'} Emb layer; change --preset"
        )
    return model
