"""The model that a bundle is made from, and what the bundle must say of it exactly."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gla.bundle.reader import Bundle
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError
from gla.model.checkpoint import Checkpoint
from gla.model.decoder import AttentionDecoder
from gla.model.encoders.base import Encoder
from gla.version import PREPROCESSING


@dataclass(frozen=True)
class LoadedModel:
    """All that a bundle is made from, in fp32 on the CPU."""

    encoder: Encoder
    decoder: AttentionDecoder
    vocabulary: Vocabulary
    untrained: bool = False
    search_defaults: Mapping[str, Any] = field(default_factory=dict)  # fields of SearchOptions

    def __post_init__(self) -> None:
        given, taken = self.encoder.feature_width, self.decoder.config.feature_width
        if given != taken:
            raise CheckpointError(
                f"the features of the encoder {self.encoder.config.name} are {given} wide, but the "
                f"decoder takes {taken}; --encoder names the one that it was trained with"
            )
        self.search_options.tokenised(self.vocabulary)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "LoadedModel":
        return cls(
            checkpoint.load_encoder(),
            checkpoint.decoder,
            checkpoint.vocabulary,
            checkpoint.untrained,
            checkpoint.search_defaults,
        )

    @property
    def search_options(self) -> SearchOptions:
        return SearchOptions.of({}, self.search_defaults)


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
