"""From data files to a checkpoint."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from gla.errors import GlaError
from gla.files import check_target
from gla.model.checkpoint import FILES, Checkpoint, load_checkpoint, load_encoder, save_checkpoint
from gla.model.decoder import AttentionDecoder, DecoderConfig
from gla.model.encoder import Encoder, EncoderConfig
from gla.training.coco import CaptionedImage, read_boxes, read_captions
from gla.training.examples import Examples
from gla.training.feature_cache import cached_features
from gla.training.layouts import Layouts, appearance_width
from gla.training.trainer import Schedule, fit
from gla.training.words import build_vocabulary

log = logging.getLogger("gla")


@dataclass(frozen=True)
class Data:
    photos: tuple[Path, Path] | None  # the captions file and the folder
    layouts: tuple[Path, Path] | None  # the captions file and the boxes file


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
    device = _choose_device(device)
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    photo_images = read_captions(data.photos[0]) if data.photos else []
    photo_files = _photo_files(photo_images, *data.photos) if data.photos else []
    layout_images = read_captions(data.layouts[0]) if data.layouts else []
    images = photo_images + layout_images

    if isinstance(start, Path):
        model = load_checkpoint(start)
        if "<unk>" not in model.vocabulary.words:
            raise GlaError(f"{start}: its vocabulary needs the word <unk> to be trained further")
        encoder = load_encoder(model.encoder_config)
    else:
        encoder = load_encoder(start.encoder)
        torch.manual_seed(schedule.seed)
        model = _new_model(start, encoder, images)

    layouts = _layouts(layout_images, data.layouts[1], encoder) if data.layouts else None
    photos = cached_features(encoder, photo_files, device)
    examples = Examples(images, photos, layouts, model.vocabulary, appearance_width(encoder))
    log.info(
        "training on %s: %d captions of photos, %d of layouts, %d words",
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


def _choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise GlaError(
            f"PyTorch sees {torch.cuda.device_count()} GPUs, so no {device}; use --device cpu"
        )
    return device


def _photo_files(images: list[CaptionedImage], captions: Path, folder: Path) -> list[Path]:
    for image in images:
        if not isinstance(image.file_name, str) or "\0" in image.file_name:
            raise GlaError(f"{captions}: image {image.id!r} has no valid file_name")
    return [folder / str(image.file_name) for image in images]


def _layouts(images: list[CaptionedImage], boxes_file: Path, encoder: Encoder) -> Layouts:
    boxes = read_boxes(boxes_file, encoder.label_names)
    if not any(image.id in boxes for image in images):
        raise GlaError(f"{boxes_file}: none of its boxes is of an image that has a layout caption")
    return Layouts([boxes.get(image.id, []) for image in images], encoder)


def _new_model(new: NewModel, encoder: Encoder, images: list[CaptionedImage]) -> Checkpoint:
    vocabulary = build_vocabulary((c for image in images for c in image.captions), new.most_words)
    hidden = new.hidden_width
    narrow = 2 * hidden // 3
    decoder = AttentionDecoder(
        DecoderConfig(len(vocabulary), encoder.feature_width, narrow, hidden, hidden // 3, narrow)
    )
    with torch.no_grad():
        nn.init.normal_(decoder.embed.weight, std=0.3)
        # A class is one column, so these act as embeddings and need an embedding's scale.
        for layer in (decoder.attention_key, decoder.context):
            assert isinstance(layer, nn.Linear)
            nn.init.normal_(layer.weight[:, appearance_width(encoder) :], std=0.4)
        for lstm in (decoder.lstm1, decoder.lstm2):
            lstm.bias_ih[hidden : 2 * hidden] += 1  # start by remembering
    return Checkpoint(new.encoder, decoder, vocabulary)
