"""Small seeded decoders and features, and a whole model that gives keywords."""

import contextlib

import numpy as np
import torch

from gla.core.vocabulary import Vocabulary
from gla.export.fold import fold, shape_of
from gla.model.checkpoint import LoadedModel, load_checkpoint
from gla.model.decoder import AttentionDecoder, DecoderConfig
from gla.model.encoders.base import Encoder, Encoding
from gla.parity.decoder import ReferenceDecoder
from tests.support.stored import TINY

LABELS = ["person", "cat", "dog", "cup", "bus"]
NOUNS = ["tiger", "hot dog", "café", "sky", "sofa", "kite", "lake"]
FEATURE_WIDTH = 2 * 16 + 16 + len(LABELS) + 6


def make_decoder(seed=0, words=40, feature_width=FEATURE_WIDTH, widths=(9, 21, 13, 11), **variant):
    """Its weights are large enough that words, attention and lengths depend on the photo."""
    torch.manual_seed(seed)
    vocabulary = Vocabulary.with_specials(f"w{i}" for i in range(words))
    decoder = AttentionDecoder(DecoderConfig(len(vocabulary), feature_width, *widths, **variant))
    with torch.no_grad():
        for weight in decoder.parameters():
            weight.normal_(std=2 * weight.shape[-1] ** -0.5 if weight.ndim == 2 else 0.2)
        decoder.output.weight *= 3
        decoder.lstm2.weight_ih *= 2
        decoder.output.bias[vocabulary.end] += 2.5
    return decoder.eval(), vocabulary


def make_features(seed, photos, width=FEATURE_WIDTH, rows=11):
    random = np.random.default_rng(seed)
    features = random.standard_normal((photos, rows, width), dtype=np.float32)
    return features, random.random((photos, rows)) < 0.6


def kernel_arguments(decoder, vocabulary, rows=11, precision="fp32"):
    return shape_of(decoder.config, rows), fold(decoder, precision), precision, vocabulary


def reference_of(decoder, vocabulary, precision="fp32"):
    """For fp16 the weights are first rounded in place, so that tight limits still apply."""
    if precision == "fp16":
        decoder.half().float()
    return ReferenceDecoder(decoder, vocabulary)


class KeywordEncoder(Encoder):
    """Another encoder's outputs, with keywords and support that are read off its scene row."""

    def __init__(self, inner, words):
        super().__init__()
        self.inner, self.config, self.feature_width = inner, inner.config, inner.feature_width
        self.label_names = (*inner.label_names, *NOUNS)
        self.confidence = {"bias": 0.5, "best": 1.5, "worst": 1.0, "word_score": 0.4}
        random = torch.Generator().manual_seed(0)
        for name, count in (("label_keys", len(self.label_names)), ("word_keys", words)):
            self.register_buffer(name, torch.randn(self.feature_width, count, generator=random))
        self.word_keys[:, ::3] = 0  # words that name no thing
        self.eval()

    def forward(self, pixels):
        found = self.inner(pixels)
        scene = found.features[:, 0]
        scores, labels = (scene @ self.label_keys).topk(8)
        support = (0.2 * scene @ self.word_keys).tanh()
        return Encoding(*found[:5], labels.masked_fill(scores < 0, -1), support)


def make_keyword_model():
    """The stored tiny model, with a `KeywordEncoder`."""
    with contextlib.chdir(TINY):
        model = LoadedModel.of(load_checkpoint(TINY / "checkpoint"))
    encoder = KeywordEncoder(model.encoder, len(model.vocabulary))
    return LoadedModel(encoder, model.decoder, model.vocabulary)
