"""The paper's experiments: train each variant, caption held-out photos, and score them."""

import logging
from pathlib import Path

from gla.benchmarks.quality.java_tools import tokenize
from gla.benchmarks.quality.metrics import Scored, score
from gla.benchmarks.quality.paper_tables import BEAMS
from gla.benchmarks.quality.scoring import read_references
from gla.core.files import write_json
from gla.datasets import photo_files
from gla.errors import GlaError
from gla.kernels.cpu.decoder import instruction_sets
from gla.model.checkpoint import load_checkpoint
from gla.model.encoders.registry import load_encoder
from gla.training.data import Data, read_corpus
from gla.training.feature_cache import PhotoFeatures
from gla.training.held_out import captions_of
from gla.training.loop import Schedule, choose_device
from gla.training.recipe import NewModel, Recipe
from gla.training.variants import check_folder, train_variants

log = logging.getLogger("gla")


def run_experiments(
    training: Data,
    test: Data,
    new: NewModel,
    schedule: Schedule,
    folder: Path,
    device: str,
    threads: int,
) -> tuple[dict[tuple[str, int], Scored], dict[str, int]]:
    """The scores by preset and beam, and the amounts of data.

    `folder` gets each variant's checkpoint and its captions, as COCO results files.
    """
    assert test.photos
    # Whatever can fail does so before the hours of training.
    if not new.encoder.objects:
        raise GlaError("five of the paper's variants read objects, so --objects must be above 0")
    check_folder(folder)
    device, corpus = choose_device(device), read_corpus(training)
    images, files = corpus.photos.images, corpus.photos.files
    references = read_references(test.photos[0], test.splits, **test.columns)
    test_files = photo_files(references, *test.photos)
    if shared := {file.resolve() for file in files} & {file.resolve() for file in test_files}:
        raise GlaError(
            f"{len(shared):,} of the test photos would be trained on, such as {min(shared)}; give "
            "--test-captions and --test-photos of others, or a Karpathy split file"
        )
    tokenize(["Java works"])
    instruction_sets()

    recipe = Recipe(corpus, load_encoder(new.encoder), schedule, device)
    test_photos, checkpoints = recipe.features(test_files), train_variants(recipe, new, folder)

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
    return dict(zip(captions, scored, strict=True)), sizes


def _caption(checkpoint: Path, photos: PhotoFeatures, threads: int) -> dict[int, list[str]]:
    """At each beam size, through the fused decoder that a bundle would run."""
    model = load_checkpoint(checkpoint)
    photos = photos.cropped(1 + model.encoder_config.objects, model.decoder.config.feature_width)
    return {
        beam: [" ".join(words) for words, _ in captions_of(model, photos, threads, beam_size=beam)]
        for beam in BEAMS
    }
