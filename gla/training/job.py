"""From data files to a checkpoint."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from gla.core.files import check_target, refuse_inputs
from gla.core.vocabulary import Vocabulary
from gla.core.words import build_vocabulary
from gla.datasets import CaptionedImage
from gla.errors import CheckpointError, GlaError
from gla.model.checkpoint import FILES, Checkpoint, load_checkpoint, save_checkpoint
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.configs import DetrSiglipConfig
from gla.model.encoders.detr_dinov2 import DetrDinov2
from gla.model.encoders.detr_siglip import DetrSiglip
from gla.model.encoders.pretrained import pinned_config
from gla.model.encoders.registry import load_encoder
from gla.training.caption_tokens import Examples
from gla.training.data import Corpus, Data, read_corpus
from gla.training.examples import FeatureExamples
from gla.training.feature_cache import PhotoFeatures, cached_features
from gla.training.held_out import HeldOut
from gla.training.layouts import Layouts, appearance_width, boxes_of
from gla.training.new_decoder import own_decoder, paper_decoder
from gla.training.new_words import unknown_words, with_words
from gla.training.presets import Preset
from gla.training.siglip.recipe import Recipe
from gla.training.trainer import Schedule, fit

log = logging.getLogger("gla")
# A few photos in large batches would make too few steps to learn from.
LARGEST_BATCH, SMALLEST_BATCH, STEPS_A_PASS = 128, 8, 12


@dataclass(frozen=True)
class NewModel:
    encoder: EncoderConfig
    most_words: int
    hidden_width: int

    def vocabulary(self, images: Sequence[CaptionedImage]) -> Vocabulary:
        return build_vocabulary((c for image in images for c in image.captions), self.most_words)

    def suited_to(self, preset: Preset | None) -> "NewModel":
        """A decoder that reads no objects gets an encoder with no detector."""
        reads_objects = not preset or preset.attends_to != "global"
        if reads_objects or isinstance(self.encoder, DetrSiglipConfig):
            return self
        return replace(self, encoder=replace(self.encoder, objects=0))


@dataclass(frozen=True)
class TrainedModel:
    folder: Path
    most_new_words: int


def train(
    data: Data,
    start: NewModel | TrainedModel,
    schedule: Schedule,
    output: Path,
    *,
    device: str,
    half: bool,
    force: bool,
) -> None:
    """Train a new model or go on from a trained one, and save it as `output`.

    A batch size of 0 in `schedule` is chosen to suit the amount of data.
    """
    refuse_inputs(output, [getattr(start, "folder", None), *data.paths()])
    check_target(output, force=force, kind="checkpoint", contents=FILES)
    device = choose_device(device)
    if isinstance(start, NewModel):
        start = start.suited_to(schedule.preset)
    old = (
        _model_to_go_on(start.folder, schedule.preset) if isinstance(start, TrainedModel) else start
    )
    _check_data_suits(data, old, schedule.preset)
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    corpus = read_corpus(data)

    new_words = []
    if isinstance(start, TrainedModel) and isinstance(old, Checkpoint):
        new_words = unknown_words(corpus.images, old.vocabulary.words, start.most_new_words)
        shown = ", ".join(new_words[:8]) + (", ..." if new_words[8:] else "")
        log.info("%d new words join the vocabulary%s", len(new_words), shown and f": {shown}")
        schedule = replace(schedule, first_new_word=len(old.vocabulary))
    torch.manual_seed(schedule.seed)
    encoder = _encoder_of(old)
    if isinstance(encoder, DetrSiglip):
        recipe = Recipe(corpus, encoder, device)
        if isinstance(old, NewModel):
            model = recipe.new_model(old.most_words, old.hidden_width, schedule.seed)
        else:
            model = recipe.widened(old, new_words)
        examples: Examples = recipe.examples(model.vocabulary)
    else:
        model, examples = _on_features(corpus, old, new_words, schedule, encoder, device)

    if not schedule.batch_size:
        suits = max(len(examples.captions.tokens) // STEPS_A_PASS, SMALLEST_BATCH)
        schedule = replace(schedule, batch_size=min(suits, LARGEST_BATCH))
    held_out, before = None, None
    if corpus.held_out.files:
        features = cached_features(encoder, corpus.held_out.files, device)
        held_out = HeldOut(corpus.held_out, features, model)
        before = held_out.captions(old) if isinstance(old, Checkpoint) else None
    elif data.hold_out and data.photos:
        log.warning("there are too few photos to hold any out, so the last pass is kept")
    model = replace(model, encoder_config=pinned_config(encoder), untrained=False)
    del encoder
    fit_and_save(model, examples, schedule, output, device, held_out, half=half, force=force)
    if held_out:
        held_out.show(before, held_out.captions(model))


def new_model(
    new: NewModel,
    schedule: Schedule,
    encoder: Encoder,
    images: Sequence[CaptionedImage],
    photos: PhotoFeatures,
) -> Checkpoint:
    vocabulary = new.vocabulary(images)
    torch.manual_seed(schedule.seed)
    if schedule.preset:
        decoder = paper_decoder(schedule.preset, len(vocabulary), new.hidden_width, photos)
    else:
        width = encoder.feature_width
        appearance = appearance_width(encoder) if _has_classes(encoder) else width
        decoder = own_decoder(len(vocabulary), width, new.hidden_width, appearance)
    config = replace(pinned_config(encoder), objects=new.encoder.objects)
    return Checkpoint(config, decoder, vocabulary)


def fit_and_save(
    model: Checkpoint,
    examples: Examples,
    schedule: Schedule,
    output: Path,
    device: str,
    held_out: HeldOut | None = None,
    *,
    half: bool = False,
    force: bool = False,
) -> None:
    kinds = zip(examples.captions.captions_a_kind, ("photos", "layouts", "text"), strict=False)
    log.info(
        "training %son %s: %s, %d words",
        f"{schedule.preset.name} " if schedule.preset else "",
        device,
        ", ".join(f"{count} captions of {kind}" for count, kind in kinds if count),
        len(model.vocabulary),
    )
    progress = output.with_name(output.name + ".progress")
    fit(model.decoder, examples, schedule, progress, device, held_out)
    save_checkpoint(model, output, torch.float16 if half else torch.float32, force=force)
    progress.unlink(missing_ok=True)
    log.info("saved %s", output)


def choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise GlaError(
            f"PyTorch sees {torch.cuda.device_count()} GPUs, so no {device}; use --device cpu"
        )
    return device


def _model_to_go_on(folder: Path, preset: Preset | None) -> Checkpoint:
    model = load_checkpoint(folder)
    if "<unk>" not in model.vocabulary.words:
        raise GlaError(f"{folder}: its vocabulary needs the word <unk> to be trained further")
    config = model.decoder.config
    if preset and (config.attends_to, bool(config.context_width)) != (
        preset.attends_to,
        preset.emb,
    ):
        raise GlaError(
            f"{folder} is no {preset.name}: it attends to {config.attends_to} rows and has "
            f"{'an' if config.context_width else 'no'} Emb layer; change --preset"
        )
    return model


def _check_data_suits(data: Data, model: NewModel | Checkpoint, preset: Preset | None) -> None:
    config = model.encoder if isinstance(model, NewModel) else model.encoder_config
    if preset and (data.layouts or data.texts):
        raise GlaError(
            "the paper trains on photos alone; leave out --layout-captions and --text, or --preset"
        )
    if not config.objects and (data.layouts or (preset and preset.attends_to != "global")):
        user = preset.name if preset else "--layout-boxes"
        raise GlaError(f"{user} needs objects, and this model's encoder has no detector")
    if isinstance(config, DetrSiglipConfig):
        if isinstance(model, NewModel) and preset:
            raise GlaError(f"the paper's presets are not for a new {config.name} model")
        if isinstance(model, NewModel) and not (data.photos and data.nouns):
            raise GlaError(f"a new {config.name} model needs --nouns, --captions and --photos")
    elif data.texts or data.nouns or data.photo_boxes:
        raise GlaError(
            f"--text, --nouns and --boxes need the {DetrSiglipConfig.name} encoder, whose rows can "
            f"be made from words, and this model has {config.name}"
        )
    elif data.layouts and config.name != EncoderConfig.name:
        raise GlaError(
            f"--layout-boxes needs features that hold a class and a box, which {config.name}'s do "
            "not; train it on photos alone"
        )


def _has_classes(encoder: Encoder) -> bool:
    """Whether its rows end in an object's class and box."""
    return isinstance(encoder, DetrDinov2) and encoder.config.objects > 0


def _encoder_of(model: NewModel | Checkpoint) -> Encoder:
    if isinstance(model, NewModel):
        config = model.encoder
        return (
            DetrSiglip(config, None)
            if isinstance(config, DetrSiglipConfig)
            else load_encoder(config)
        )
    encoder = model.load_encoder()
    if (width := model.decoder.config.feature_width) != encoder.feature_width:
        raise CheckpointError(
            f"--init: the encoder's features are {encoder.feature_width} wide, but the decoder "
            f"takes {width}"
        )
    return encoder


def _on_features(
    corpus: Corpus,
    start: NewModel | Checkpoint,
    new_words: Sequence[str],
    schedule: Schedule,
    encoder: Encoder,
    device: str,
) -> tuple[Checkpoint, Examples]:
    layouts = None
    if files := corpus.data.layouts:
        layouts = Layouts(boxes_of(corpus.layouts, files[1], encoder.label_names), encoder)
    photos = cached_features(encoder, corpus.photos.files, device)
    if isinstance(start, NewModel):
        model = new_model(start, schedule, encoder, corpus.images, photos)
    else:
        torch.manual_seed(schedule.seed)
        model = with_words(start, new_words, None)
    # Blanking leaves a row only its class and box.
    blanks = _has_classes(encoder) and not schedule.preset
    blanked = appearance_width(encoder) if blanks else 0
    return model, FeatureExamples(corpus.images, photos, layouts, model.vocabulary, blanked)
