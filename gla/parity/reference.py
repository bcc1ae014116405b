"""The PyTorch model's results as the back ends give them, and what a bundle must say of it."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from gla.bundle.reader import Bundle
from gla.core.search import Hypothesis, SearchOptions
from gla.model.checkpoint import LoadedModel
from gla.runtime.protocols import Encoded
from gla.version import PREPROCESSING


@torch.inference_mode()
def encode(model: LoadedModel, pixels: NDArray[np.uint8]) -> Encoded:
    encoded: Encoded = model.encoder(torch.tensor(pixels)).numpy()
    return encoded


def text_of(model: LoadedModel, beam: Sequence[Hypothesis]) -> str:
    return " ".join(model.vocabulary.words[token] for best in beam[:1] for token in best.tokens)


def identity_faults(model: LoadedModel, bundle: Bundle) -> Iterator[str]:
    manifest, encoder, decoder = bundle.manifest, model.encoder, model.decoder.config
    ours, theirs = model.vocabulary, bundle.vocabulary
    defaults = SearchOptions.of({}, manifest.search_defaults)
    facts: dict[str, tuple[object, object]] = {
        "vocabulary": (ours.words, theirs.words),
        "start token": (ours.start, theirs.start),
        "end token": (ours.end, theirs.end),
        "list of special tokens": (sorted(set(ours.banned)), sorted(set(theirs.banned))),
        "list of labels": (tuple(encoder.label_names), tuple(manifest.labels)),
        "confidence": (dict(encoder.confidence), manifest.confidence),
        "preprocessing": (PREPROCESSING, manifest.preprocessing),
        "encoder": (encoder.config.name, manifest.encoder),
        "image size": (encoder.config.image_size, manifest.image_size),
        "number of rows": (encoder.rows, manifest.decoder.features),
        "feature width": (decoder.feature_width, manifest.decoder.feature_width),
        "hidden width": (decoder.hidden_width, manifest.decoder.hidden_width),
        "attends_to": (decoder.attends_to, manifest.decoder.attends_to),
        "untrained flag": (model.untrained, manifest.untrained),
    }
    for option, value in vars(model.search_options).items():
        facts[f"default {option}"] = value, getattr(defaults, option)
    for what, (expected, found) in facts.items():
        if expected != found:
            yield f"it has another {what}: {_contrast(expected, found)}"


def _contrast(expected: object, found: object) -> str:
    if not (isinstance(expected, tuple) and isinstance(found, Sequence)):
        return f"{found!r} in the bundle, and {expected!r} in the model"
    if len(expected) != len(found):
        return f"{len(found)} entries in the bundle, and {len(expected)} in the model"
    places = [place for place, entry in enumerate(expected) if entry != found[place]]
    first = _contrast(expected[places[0]], found[places[0]])
    return f"{len(places)} of {len(found)} entries differ (limit 0); entry {places[0]} is {first}"
