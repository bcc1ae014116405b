from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from gla.bundle.manifest import DECODER_PREPARE, DECODER_STEP, ENCODER
from gla.bundle.reader import open_bundle
from gla.core.folded import MATRIX_TYPES
from gla.core.vocabulary import Vocabulary
from gla.export import exporter
from gla.export.graphs import decoder_graphs
from gla.export.precision import float_graphs
from gla.model.checkpoint import LoadedModel, load_checkpoint
from gla.model.decoder import AttentionDecoder
from gla.parity.gate import check_bundle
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
def trained_checkpoint(trained, checkpoint_folder):
    stored = load_checkpoint(checkpoint_folder)
    return replace(stored, decoder=trained.decoder, vocabulary=trained.vocabulary)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, picture in enumerate(pictures(20)):
        (folder / f"{number:02}.png").write_bytes(encoded(picture))
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def traced(trained):
    """The trained model's graphs. Its encoder is the stored one, which saves tracing it."""
    prepare, step = decoder_graphs(trained.decoder, 11)
    return {ENCODER: onnx.load(BUNDLE / ENCODER), DECODER_PREPARE: prepare, DECODER_STEP: step}


@pytest.fixture(scope="session")
def unrounded(traced):
    return {precision: float_graphs(traced, precision) for precision in MATRIX_TYPES}


@pytest.fixture(scope="session")
def bundles(trained_checkpoint, unrounded, photos, tmp_path_factory):
    """By precision. Each has passed the export's gate."""
    folder = tmp_path_factory.mktemp("bundles")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporter, "trace_model", lambda _, precision: unrounded[precision])
        for name in MATRIX_TYPES:
            options = {"precision": name, "photos": photos[0].parent, "device": "cpu"}
            exporter.export(trained_checkpoint, folder / name, **options)
    return {name: folder / name for name in MATRIX_TYPES}


@pytest.fixture
def check(trained, unrounded, photos):
    """The report on a bundle of the trained model."""

    def run(folder, files=photos[:1]):
        bundle, settings = open_bundle(folder), Settings("cpu", threads=1)
        graphs = unrounded[bundle.manifest.precision]
        return check_bundle(trained, lambda: graphs, bundle, files, settings)

    return run
