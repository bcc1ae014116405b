"""The paper's experiments: train each variant, caption held-out photos, and score them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gla.benchmarks.quality.java_tools import tokenize
from gla.benchmarks.quality.metrics import Scored, score
from gla.benchmarks.quality.paper_tables import BEAMS
from gla.benchmarks.quality.scoring import read_references
from gla.core.files import write_json
from gla.datasets import photo_files, read_captions
from gla.errors import GlaError
from gla.kernels.cpu.decoder import instruction_sets
from gla.model.checkpoint import load_checkpoint, load_encoder
from gla.training.data import at_most
from gla.training.feature_cache import PhotoFeatures, cached_features
from gla.training.held_out import captions_of
from gla.training.loop import Schedule, choose_device
from gla.training.recipe import NewModel
from gla.training.variants import check_folder, train_variants

log = logging.getLogger("gla")


@dataclass(frozen=True)
class PhotoSet:
    captions: Path
    folder: Path
    splits: Sequence[str]  # of a Karpathy file; none means the usual ones
    columns: Mapping[str, Any] = field(default_factory=dict)  # keywords of `read_captions`
    most_photos: int | None = None  # of those to train on


@dataclass(frozen=True)
class Outcome:
    scored: dict[tuple[str, int], Scored]  # by preset and beam
    sizes: dict[str, int]


def run_experiments(
    training: PhotoSet,
    test: PhotoSet,
    new: NewModel,
    schedule: Schedule,
    folder: Path,
    device: str,
    threads: int,
) -> Outcome:
    """`folder` gets each variant's checkpoint and its captions, as COCO results files."""
    # Whatever can fail does so before the hours of training.
    if not new.encoder.objects:
        raise GlaError("five of the paper's variants read objects, so --objects must be above 0")
    check_folder(folder)
    device = choose_device(device)
    images = read_captions(training.captions, training.splits, **training.columns)
    images = at_most(images, training.most_photos)
    files = photo_files(images, training.captions, training.folder)
    references = read_references(test.captions, test.splits, **test.columns)
    test_files = photo_files(references, test.captions, test.folder)
    if shared := {file.resolve() for file in files} & {file.resolve() for file in test_files}:
        raise GlaError(
            f"{len(shared):,} of the test photos would be trained on, such as {min(shared)}; give "
            "--test-captions and --test-photos of others, or a Karpathy split file"
        )
    tokenize(["Java works"])
    instruction_sets()

    encoder = load_encoder(new.encoder)
    test_photos = cached_features(encoder, test_files, device)
    photos = cached_features(encoder, files, device)
    checkpoints = train_variants(images, photos, encoder, new, schedule, folder, device)

    captions = {}
    for name, checkpoint in checkpoints.items():
        for beam, texts in _caption(checkpoint, test_photos, threads).items():
            captions[name, beam] = texts
            results = zip(references, texts, strict=True)
            path = folder / f"{name}.beam{beam}.json"
            write_json(path, [{"image_id": image.id, "caption": text} for image, text in results])
    log.info("scoring %d sets of %d captions", len(captions), len(references))
    scored = score([image.texts for image in references], list(captions.values()))
    sizes = {
        "training_photos": len(images),
        "training_captions": sum(len(image.captions) for image in images),
        "test_photos": len(references),
    }
    return Outcome(dict(zip(captions, scored, strict=True)), sizes)


def _caption(checkpoint: Path, photos: PhotoFeatures, threads: int) -> dict[int, list[str]]:
    """At each beam size, through the fused decoder that a bundle would run."""
    model = load_checkpoint(checkpoint)
    photos = photos.cropped(1 + model.encoder_config.objects, model.decoder.config.feature_width)
    return {
        beam: [" ".join(words) for words, _ in captions_of(model, photos, threads, beam_size=beam)]
        for beam in BEAMS
    }
