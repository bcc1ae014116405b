"""The paper's experiments: train each variant, caption held-out photos, and score them."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gla.benchmarks.quality.java_tools import tokenize
from gla.benchmarks.quality.metrics import joined, score
from gla.benchmarks.quality.paper_tables import BEAMS, Scores
from gla.benchmarks.quality.scoring import read_references
from gla.benchmarks.quality.truthfulness import Objects, object_scores
from gla.core.files import write_json
from gla.datasets import photo_files
from gla.errors import GlaError
from gla.kernels.cpu.decoder import instruction_sets
from gla.model.checkpoint import load_checkpoint
from gla.training.data import Data, Photos, read_corpus
from gla.training.held_out import captions_of
from gla.training.loop import Schedule, choose_device
from gla.training.presets import END_TO_END, GLA
from gla.training.recipe import NewModel, Recipe
from gla.training.variants import check_folder, train_variants

log = logging.getLogger("gla")


class Experiments(NamedTuple):
    training: Data
    tests: Sequence[Data]
    objects: Objects | None  # with them, invented and missed objects are counted
    new: NewModel
    schedule: Schedule
    seeds: int

    def run(self, folder: Path, device: str, threads: int) -> tuple[Scores, dict[str, int]]:
        """Also the amounts of data. `folder` gets each run's checkpoint and COCO results files."""
        # Whatever can fail does so before the hours of training.
        if not (config := self.new.encoder).objects:
            raise GlaError("the paper's variants read objects, so --objects must be above 0")
        kind = Recipe.of(config, GLA)
        kind.check(self.training, config, GLA, is_new=True)
        check_folder(folder)
        device, corpus = choose_device(device), read_corpus(self.training)
        tests = dict(_read_test(test, corpus.photos.files) for test in self.tests)
        tokenize(["Java works"])
        instruction_sets()

        recipe = kind(corpus, kind.new_encoder(config, GLA), self.schedule, device)
        files = [file for test in tests.values() for file in test.files]
        photos, captions = recipe.features(files), {}
        for run in train_variants(recipe, self.new, folder, self.seeds):
            model, rows = load_checkpoint(run.checkpoint), photos
            if run.variant == END_TO_END:
                rows = kind(corpus, model.load_encoder(), self.schedule, device).features(files)
            width = model.decoder.config.feature_width
            rows = rows.cropped(1 + model.encoder_config.objects, width)
            for beam in BEAMS:
                found = captions_of(model, rows, threads, beam_size=beam)
                captions[run, beam] = (" ".join(words) for words, _ in found)

        scores: Scores = {}
        for number, (name, (images, _)) in enumerate(tests.items(), 1):
            log.info("scoring %d sets of captions on %s", len(captions), name)
            references, scores[name] = [image.texts for image in images], defaultdict(list)
            systems = [list(itertools.islice(texts, len(images))) for texts in captions.values()]
            estimates = score(references, systems)
            for (run, beam), texts, scored in zip(captions, systems, estimates, strict=True):
                results = zip(images, texts, strict=True)
                ending = f".test{number}.json" if number > 1 else ".json"
                write_json(
                    Path(f"{run.checkpoint}.beam{beam}{ending}"),
                    [{"image_id": image.id, "caption": text} for image, text in results],
                )
                more = [object_scores(references, texts, self.objects)] if self.objects else []
                scores[name][run.variant, beam].append(joined([scored, *more]))
        return scores, {
            "training_photos": len(corpus.photos.images),
            "training_captions": sum(len(image.captions) for image in corpus.photos.images),
            "test_photos": len(files),
        }


def _read_test(test: Data, trained_on: Sequence[Path]) -> tuple[str, Photos]:
    assert test.photos
    references = read_references(test.photos[0], test.splits, **test.columns)
    files = photo_files(references, *test.photos)
    if shared := {file.resolve() for file in trained_on} & {file.resolve() for file in files}:
        raise GlaError(
            f"{len(shared):,} of the test photos would be trained on, such as {min(shared)}; give "
            "--test-captions and --test-photos of others, or a Karpathy split file"
        )
    return str(test.photos[0]), Photos(references, files)
