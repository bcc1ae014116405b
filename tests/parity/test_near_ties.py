"""Jumps in a sound model's outputs are no faults, and they excuse nothing else."""

import numpy as np
import pytest
import torch
from torch import nn

from gla.model.encoders.base import Encoder, EncoderConfig, Encoding
from gla.parity.encoder import compare_encodings, crosses_threshold
from gla.parity.sample import Photo
from gla.parity.tally import Tally, faults_among
from gla.runtime.protocols import Encoded


class SceneOfTheBetter(Encoder):
    """Its scene row says which of two scores is the higher."""

    def __init__(self, lead):
        super().__init__()
        self.config, self.scores = EncoderConfig(objects=0), nn.Linear(1, 2).requires_grad_(False)
        self.scores.weight[:], self.scores.bias[:] = 0, torch.tensor([1 + lead, 1])

    def forward(self, pixels):
        return Encoding.of_scene(torch.eye(2)[self.scores(torch.zeros(1, 1)).argmax(-1)])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("lead", "scale", "passes"), [(1e-6, 1, True), (1e-6, 1.1, False), (0.01, 1, False)]
)
def test_a_scene_row_may_be_that_of_the_other_side_of_a_near_tie(precision, lead, scale, passes):
    reference, tally = SceneOfTheBetter(lead), Tally("", precision)
    expected, found = (each(None).numpy().of(0) for each in (reference, SceneOfTheBetter(-lead)))
    photo = Photo("", np.zeros((4, 4, 3), np.uint8))
    compare_encodings(
        reference, photo, expected, found._replace(features=scale * found.features), tally
    )
    assert [fault["stage"] for fault in faults_among(tally.checks())] == ["features"] * (not passes)


@pytest.mark.parametrize(
    ("scores", "crosses"), [((0.49, 0.9), True), ((0.6, 0.9), False), ((0.1, 0.9), False)]
)
def test_only_an_object_whose_score_agrees_crosses_the_threshold(scores, crosses):
    def encoded(scores):
        return Encoded(None, np.array([1, *scores]) >= 0.5, None, None, np.array(scores))

    assert crosses_threshold(encoded((0.9, 0.51)), encoded(scores), "int8") == crosses
