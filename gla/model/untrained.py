"""The paper's model with seeded weights, for sizing hardware before there is a trained one."""

import torch

from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError
from gla.model.checkpoint import Checkpoint
from gla.model.decoder import PAPER_SHAPE, AttentionDecoder
from gla.model.encoders.configs import SEEDED, FasterRcnnConfig

# At PyTorch's initial scale all words are about as likely, and every choice would be a near-tie.
OUTPUT_GAIN = 30


def untrained_checkpoint(encoder_name: str) -> Checkpoint:
    """The same weights on every call. Its captions mean nothing."""
    if encoder_name != FasterRcnnConfig.name:
        raise CheckpointError(
            f"there is no untrained model for {encoder_name!r}, only for {FasterRcnnConfig.name}"
        )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        decoder = AttentionDecoder(PAPER_SHAPE)
        decoder.output.weight *= OUTPUT_GAIN
    specials = 3
    words = (f"untrained{number}" for number in range(specials, PAPER_SHAPE.words))
    config = FasterRcnnConfig(detector=SEEDED, scene=SEEDED, detector_kind="vgg16")
    return Checkpoint(config, decoder.eval(), Vocabulary.with_specials(words), untrained=True)
