"""What a checkpoint holds besides its decoder must reach the export."""

from dataclasses import asdict, replace

import pytest
import torch

from gla import CheckpointError
from gla.core.pins import Pin
from gla.importing import encoders
from gla.importing.sources import load_model
from tests.support.own_models import prefixed
from tests.support.siglip import tiny_checkpoint


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("siglip"))


def test_tables_and_search_defaults_stay_when_the_encoder_is_amended(wide):
    found = load_model(wide, noun_rows=2)
    assert (found.encoder.rows, found.search_defaults) == (13, {"no_repeat_ngram_size": 3})
    torch.testing.assert_close(found.encoder.tables(), wide.encoder_tables, atol=0, rtol=0)


def test_search_defaults_that_the_model_cannot_honour_are_refused(wide):
    with pytest.raises(CheckpointError, match=r"search_defaults: .*zebra"):
        load_model(replace(wide, search_defaults={"prefix": "zebra"}))


def test_a_state_dict_brings_the_tables_and_its_networks_lose_their_pins(wide, monkeypatch):
    original, settings = wide.load_encoder(), asdict(wide.encoder_config)
    original.pins = {settings[part]: Pin(*Pin._fields) for part in encoders.PARTS}
    tensors = {n: t for n, t in original.state_dict().items() if not n.startswith("detector.")}
    given = []
    monkeypatch.setattr(
        encoders, "load_encoder", lambda _, tables: given.append(tables) or original
    )
    options = {"vocabulary": wide.vocabulary, "encoder": settings.pop("name"), **settings}
    found = load_model(wide.decoder.state_dict() | prefixed("encoder.", tensors), **options)
    torch.testing.assert_close(given, [wide.encoder_tables], atol=0, rtol=0)
    assert list(found.encoder.pins) == [settings["detector"]]
