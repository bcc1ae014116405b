import numpy as np
import pytest
import torch

from gla.model.encoders.boxes import patch_coverage
from gla.model.encoders.detr_dinov2 import _as_fractions
from gla.parity.decoder import ReferenceDecoder
from tests.support.pictures import pictures
from tests.support.search_rules import SearchRules
from tests.support.tiny import make_decoder, make_features


class TestReferenceSearch(SearchRules):
    @pytest.fixture
    def build(self):
        return ReferenceDecoder


@torch.no_grad()
def test_steps_equal_the_equations_on_pytorchs_own_lstm_cells():
    decoder, _ = make_decoder()
    features, mask = map(torch.tensor, make_features(0, 1))
    words = torch.tensor([[0, 5, 9]])
    found, _ = decoder(features, mask, words)

    rows, layer1, layer2 = features[0, mask[0]], None, (torch.zeros(21), torch.zeros(21))
    for step, word in enumerate(words[0]):
        layer1 = decoder.lstm1(decoder.embed(word), layer1)
        relevance = torch.tanh(decoder.attention_query(layer2[0]) + decoder.attention_key(rows))
        alpha = decoder.attention_score(relevance).softmax(0)
        layer2 = decoder.lstm2(
            torch.cat([layer1[0], decoder.context((alpha * rows).sum(0))]), layer2
        )
        torch.testing.assert_close(found[0, step], decoder.output(layer2[0]).log_softmax(0))


@pytest.mark.parametrize("image_in_candidate", [True, False])
def test_only_the_printed_form_keeps_the_image_from_the_candidate(image_in_candidate):
    decoder, _ = make_decoder(image_in_candidate=image_in_candidate)
    decoder(*map(torch.tensor, make_features(0, 2)), torch.tensor([[0, 4], [0, 5]]))[
        0
    ].sum().backward()
    is_fed = decoder.lstm2.weight_ih.grad[:, 21:].reshape(4, -1).any(1)
    assert is_fed.tolist() == [True, True, image_in_candidate, True]


@torch.no_grad()
def test_the_encoder_keeps_its_contract(encoder):
    found = encoder(torch.tensor(np.stack(pictures(6, (48, 48)))))
    assert found.features.shape == (6, 11, encoder.feature_width)
    assert found.mask[:, 0].all()
    assert torch.equal(found.mask[:, 1:], found.scores >= 0.5)
    assert 0 < found.mask[:, 1:].sum() < 60
    assert (found.scores.diff() <= 0).all()
    assert (found.boxes[..., :2] <= found.boxes[..., 2:]).all()
    assert torch.pdist(found.features[:, 0]).min() > 0.01


@pytest.mark.parametrize(
    ("box", "shares"),
    [
        ((0, 0, 1, 1), dict.fromkeys(range(16), 1 / 16)),
        ((0.30, 0.55, 0.31, 0.56), {9: 1}),
        ((0.625, 0.75, 1, 1), {14: 1 / 3, 15: 2 / 3}),
        ((0.5, 0.5, 0.5, 0.5), {}),
    ],
)
def test_patches_are_pooled_by_their_share_of_the_box(encoder, box, shares):
    boxes = torch.tensor([[box]], dtype=torch.float32)
    weights = patch_coverage(boxes, encoder.cell_edges, _as_fractions)
    assert weights[0, 0].tolist() == pytest.approx([shares.get(i, 0) for i in range(16)], abs=1e-5)
