"""From data files to a checkpoint."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from gla.core.files import check_target
from gla.core.words import build_vocabulary
from gla.errors import CheckpointError, GlaError
from gla.model.checkpoint import FILES, Checkpoint, load_checkpoint, load_encoder, save_checkpoint
from gla.model.encoders.base import Encoder, EncoderConfig
from gla.model.encoders.detr_dinov2 import DetrDinov2
from gla.training.coco import CaptionedImage, photo_files, read_boxes, read_captions
from gla.training.examples import Examples
from gla.training.feature_cache import PhotoFeatures, cached_features
from gla.training.layouts import Layouts, appearance_width
from gla.training.new_decoder import own_decoder, paper_decoder
from gla.training.presets import Preset
from gla.training.trainer import Schedule, fit

log = logging.getLogger("gla")


@dataclass(frozen=True)
class Data:
    photos: tuple[Path, Path] | None  # the captions file and the folder
    layouts: tuple[Path, Path] | None  # the captions file and the boxes file
    splits: tuple[str, ...] = ()  # of the photos' Karpathy file; none means train and restval


@dataclass(frozen=True)
class NewModel:
    encoder: EncoderConfig
    most_words: int
    hidden_width: int


def train(
    data: Data,
    start: NewModel | Path,
    schedule: Schedule,
    output: Path,
    *,
    device: str,
    half: bool,
    force: bool,
) -> None:
    """Train a new model, or go on from the checkpoint `start`, and save it as `output`."""
    check_target(output, force=force, kind="checkpoint", contents=FILES)
    device = choose_device(device)
    if schedule.preset and data.layouts:
        raise GlaError("the paper trains on photos alone; leave out the layouts or --preset")
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    photo_images = read_captions(data.photos[0], data.splits) if data.photos else []
    files = photo_files(photo_images, *data.photos) if data.photos else []
    layout_images = read_captions(data.layouts[0]) if data.layouts else []
    images = photo_images + layout_images

    origin = start if isinstance(start, NewModel) else _model_to_go_on(start, schedule.preset)
    encoder = load_encoder(
        origin.encoder if isinstance(origin, NewModel) else origin.encoder_config
    )
    if isinstance(origin, Checkpoint) and (
        (width := origin.decoder.config.feature_width) != encoder.feature_width
    ):
        raise CheckpointError(
            f"{start}: the encoder's features are {encoder.feature_width} wide, but the decoder "
            f"takes {width}"
        )
    layouts = _layouts(layout_images, data.layouts[1], encoder) if data.layouts else None
    photos = cached_features(encoder, files, device)
    if isinstance(origin, NewModel):
        origin = new_model(origin, schedule, encoder, images, photos)

    # Blanking leaves a row its class and box, which only this encoder's rows have.
    blanks = isinstance(encoder, DetrDinov2) and not schedule.preset
    blanked = appearance_width(encoder) if blanks else 0
    examples = Examples(images, photos, layouts, origin.vocabulary, blanked)
    fit_and_save(origin, examples, schedule, output, device, half=half)


def new_model(
    new: NewModel,
    schedule: Schedule,
    encoder: Encoder,
    images: Sequence[CaptionedImage],
    photos: PhotoFeatures,
) -> Checkpoint:
    vocabulary = build_vocabulary((c for image in images for c in image.captions), new.most_words)
    torch.manual_seed(schedule.seed)
    if schedule.preset:
        decoder = paper_decoder(schedule.preset, len(vocabulary), new.hidden_width, photos)
    else:
        width = encoder.feature_width
        appearance = appearance_width(encoder) if isinstance(encoder, DetrDinov2) else width
        decoder = own_decoder(len(vocabulary), width, new.hidden_width, appearance)
    return Checkpoint(new.encoder, decoder, vocabulary)


def fit_and_save(
    model: Checkpoint,
    examples: Examples,
    schedule: Schedule,
    output: Path,
    device: str,
    *,
    half: bool = False,
) -> None:
    log.info(
        "training %son %s: %d captions of photos, %d of layouts, %d words",
        f"{schedule.preset.name} " if schedule.preset else "",
        device,
        examples.photo_captions,
        examples.layout_captions,
        len(model.vocabulary),
    )
    progress = output.with_name(output.name + ".progress")
    fit(model.decoder, examples, schedule, progress, device)
    save_checkpoint(model, output, torch.float16 if half else torch.float32)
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


def _layouts(images: list[CaptionedImage], boxes_file: Path, encoder: Encoder) -> Layouts:
    if not isinstance(encoder, DetrDinov2):
        raise GlaError(
            f"layouts need features that hold a class and a box, which {encoder.config.name}'s "
            "do not; train it on photos alone"
        )
    boxes = read_boxes(boxes_file, encoder.label_names)
    if not any(image.id in boxes for image in images):
        raise GlaError(f"{boxes_file}: none of its boxes is of an image that has a layout caption")
    return Layouts([boxes.get(image.id, []) for image in images], encoder)
