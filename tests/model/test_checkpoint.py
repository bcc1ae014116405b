import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from gla import CheckpointError
from gla.model.checkpoint import (
    CONFIG,
    TABLES,
    VOCABULARY,
    WEIGHTS,
    load_checkpoint,
    load_encoder,
    save_checkpoint,
)
from gla.model.encoders.registry import ENCODER_NAMES, encoder_config
from tests.support import siglip
from tests.support.stored import TINY
from tests.support.tiny import make_decoder


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TINY / "checkpoint", tmp_path / "checkpoint")


def rewrite(folder, change):
    save_file(
        change({n: w.clone() for n, w in load_file(folder / WEIGHTS).items()}), folder / WEIGHTS
    )


def test_weights_from_parallel_training_load_the_same(folder, checkpoint):
    rewrite(folder, lambda weights: {f"module.{name}": w for name, w in weights.items()})
    found = load_checkpoint(folder).decoder.state_dict()
    torch.testing.assert_close(found, checkpoint.decoder.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {n: t for n, t in w.items() if n != "output.bias"}, "Missing.*output.bias"),
        (lambda w: w | {"lstm1.module.x": torch.zeros(1)}, r"Unexpected.*lstm1\.module\.x"),
        (lambda w: w | {"output.bias": torch.zeros(7)}, r"output.bias.*\[7\].*\[43\]"),
        (lambda w: w | {"output.bias": w["output.bias"] / 0}, "output.bias holds NaN or infinity"),
    ],
)
def test_a_wrong_tensor_is_named(folder, change, message):
    rewrite(folder, change)
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint(folder)


@pytest.mark.parametrize("name", [CONFIG, VOCABULARY, WEIGHTS])
def test_a_damaged_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(CheckpointError, match=name):
        load_checkpoint(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / CONFIG).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(CheckpointError, match=r"format 99 is newer.*upgrade"):
        load_checkpoint(folder)


def test_missing_encoder_weights_are_named(checkpoint, tmp_path):
    with pytest.raises(CheckpointError, match="cannot load the encoder weights"):
        load_encoder(replace(checkpoint.encoder_config, detector=str(tmp_path)))


def test_a_stored_checkpoint_is_saved_again_as_it_was(tmp_path):
    save_checkpoint(load_checkpoint(TINY / "checkpoint"), tmp_path / "again")
    stored, again = (
        json.loads((f / CONFIG).read_text()) for f in (TINY / "checkpoint", tmp_path / "again")
    )
    assert again["encoder"] == stored["encoder"]
    assert again.keys() == {*stored, "files"}


@pytest.mark.parametrize("name", ENCODER_NAMES)
def test_encoder_settings_and_the_untrained_mark_are_kept(checkpoint, tmp_path, name):
    caffe = {"mean": [104, 117, 124], "pixel_range": 255, "channel_order": "bgr"}
    config = encoder_config(name, **({"noun_rows": 3} if name == "siglip-regions" else caffe))
    save_checkpoint(replace(checkpoint, encoder_config=config, untrained=True), tmp_path / "saved")
    found = load_checkpoint(tmp_path / "saved")
    assert (found.encoder_config, found.untrained) == (config, True)
    assert not checkpoint.untrained


@pytest.mark.parametrize("name", [VOCABULARY, WEIGHTS, TABLES])
def test_a_file_of_another_checkpoint_is_refused(tmp_path, name):
    first = siglip.tiny_checkpoint(tmp_path)
    words = first.vocabulary.words
    second = replace(
        first,
        decoder=make_decoder(1, feature_width=first.decoder.config.feature_width)[0],
        vocabulary=replace(first.vocabulary, words=(*words[:3], *reversed(words[3:]))),
        encoder_tables={name: 2 * table for name, table in first.encoder_tables.items()},
    )
    save_checkpoint(first, tmp_path / "first")
    save_checkpoint(second, tmp_path / "second")
    shutil.copy(tmp_path / "second" / name, tmp_path / "first")
    with pytest.raises(CheckpointError, match=f"{name} is .* from another checkpoint"):
        load_checkpoint(tmp_path / "first")


def test_half_precision_keeps_a_tied_output_layer_tied(tmp_path):
    model = siglip.tiny_checkpoint(tmp_path)
    assert model.decoder.output_projection() is None
    model.decoder.output.weight.data = model.decoder.embed.weight.data @ torch.randn(9, 21)
    save_checkpoint(model, tmp_path / "saved", torch.float16)
    assert "output.weight" not in load_file(tmp_path / "saved" / WEIGHTS)
    found = load_checkpoint(tmp_path / "saved")
    assert found.decoder.output_projection() is not None
    assert found.search_defaults == {"no_repeat_ngram_size": 3}
    torch.testing.assert_close(
        found.decoder.output.weight, model.decoder.output.weight, rtol=0, atol=0.01
    )
    for name, table in model.encoder_tables.items():
        half_step = float(table.abs().max()) / 253
        torch.testing.assert_close(found.encoder_tables[name], table, rtol=0, atol=half_step)
