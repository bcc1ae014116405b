"""Small seeded decoders and features."""

import numpy as np
import torch

from gla.core.vocabulary import Vocabulary
from gla.export.fold import fold, shape_of
from gla.model.decoder import AttentionDecoder, DecoderConfig
from gla.parity.decoder import ReferenceDecoder

LABELS = ["person", "cat", "dog", "cup", "bus"]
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
