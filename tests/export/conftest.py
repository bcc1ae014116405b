import copy

import pytest

from gla.export import exporter
from gla.export.graphs import decoder_graphs, encoder_graph
from gla.model.checkpoint import load_checkpoint, load_encoder


@pytest.fixture(scope="session")
def traced(checkpoint_folder):
    """The tiny model's encoder, prepare and step graphs. Tracing is slow, so it happens once."""
    model = load_checkpoint(checkpoint_folder)
    return encoder_graph(load_encoder(model.encoder_config)), *decoder_graphs(model.decoder, 11)


@pytest.fixture
def graphs(traced, monkeypatch):
    """Copies that a test may alter, and that the exporter then takes for its own tracing."""
    encoder, prepare, step = copies = copy.deepcopy(traced)
    monkeypatch.setattr(exporter, "encoder_graph", lambda *_: encoder)
    monkeypatch.setattr(exporter, "decoder_graphs", lambda *_: (prepare, step))
    return copies
