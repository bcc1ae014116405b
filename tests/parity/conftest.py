import contextlib
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from gla.bundle.manifest import ENCODER
from gla.bundle.reader import open_bundle
from gla.core.folded import MATRIX_TYPES
from gla.core.vocabulary import Vocabulary
from gla.export import exporter
from gla.export.graphs import decoder_graphs
from gla.model.checkpoint import load_checkpoint
from gla.model.decoder import AttentionDecoder
from gla.parity.candidates import open_candidates
from gla.parity.driver import compare
from gla.parity.reference import LoadedModel
from gla.runtime.settings import Settings
from tests.support.pictures import encoded, pictures
from tests.support.stored import BUNDLE
from tests.support.tiny import LABELS

COLOURS = ("red", "green", "blue")


@pytest.fixture(scope="session")
def trained(checkpoint_folder):
    """The stored encoder, under a decoder taught to name the main colour and the best object."""
    model = LoadedModel.of(load_checkpoint(checkpoint_folder))
    pixels = torch.tensor(np.stack(pictures(96, (48, 48))))
    with torch.no_grad():
        features, mask, _, labels, *_ = model.encoder(pixels)
    vocabulary = Vocabulary.with_specials(["a", *COLOURS, *LABELS])
    colours = pixels.float().mean((1, 2)).argmax(1)
    columns = vocabulary.start, 3, 4 + colours, 4 + len(COLOURS) + labels[:, 0], vocabulary.end
    words = torch.stack(torch.broadcast_tensors(*map(torch.as_tensor, columns)), 1)

    torch.manual_seed(0)
    decoder = AttentionDecoder(replace(model.decoder.config, words=len(vocabulary)))
    optimiser = torch.optim.Adam(decoder.parameters(), 0.02)
    for _ in range(100):
        log_probabilities, _ = decoder(features, mask, words[:, :-1])
        loss = torch.nn.functional.nll_loss(log_probabilities.transpose(1, 2), words[:, 1:])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.3
    return replace(model, decoder=decoder.eval(), vocabulary=vocabulary)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, picture in enumerate(pictures(20)):
        (folder / f"{number:02}.png").write_bytes(encoded(picture))
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def bundles(trained, photos, tmp_path_factory):
    """By precision. Each has passed the export's gate."""
    folder, graphs = tmp_path_factory.mktemp("bundles"), decoder_graphs(trained.decoder, 11)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporter, "encoder_graph", lambda *_: onnx.load(BUNDLE / ENCODER))
        patch.setattr(exporter, "decoder_graphs", lambda *_: graphs)
        for name in MATRIX_TYPES:
            options = {"precision": name, "photos": photos[0].parent, "settings": Settings("cpu")}
            exporter.export_model(lambda: trained, folder / name, **options)
    return {name: folder / name for name in MATRIX_TYPES}


@pytest.fixture
def check(trained, photos):
    """The report on a bundle of the trained model."""

    def run(folder, count=4):
        bundle = open_bundle(folder)
        with contextlib.ExitStack() as stack:
            candidates, _ = open_candidates(bundle, Settings("cpu", threads=1), stack)
            return compare(trained, bundle, candidates, photos[:count])

    return run
