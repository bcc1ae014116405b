"""Pinned weights, against a hub cache that the test lays out."""

import shutil
from dataclasses import replace

import pytest
from huggingface_hub import constants

from gla import CheckpointError
from gla.core.files import sha256_of_file
from gla.core.pins import PINS, Pin
from gla.model.encoders.pretrained import load_pretrained
from gla.model.encoders.registry import load_encoder
from tests.support.stored import TINY

NAME, OLD, NEW = "example/eye", "a" * 40, "b" * 40
CHECKSUM = sha256_of_file(TINY / "scene/model.safetensors")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    folder = tmp_path / "models--example--eye"
    for commit in (OLD, NEW):
        shutil.copytree(TINY / "scene", folder / "snapshots" / commit)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(NEW)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return folder


def test_a_name_is_recorded_with_its_commit_and_then_keeps_it(repository, checkpoint):
    config = load_encoder(replace(checkpoint.encoder_config, scene=NAME)).pinned_config()
    assert config == replace(checkpoint.encoder_config, scene=f"{NAME}@{NEW}")
    (repository / "refs/main").write_text(OLD)
    assert load_encoder(config).pins == {NAME: Pin(NEW, CHECKSUM)}


def test_a_known_name_has_its_own_commit_and_checksum(repository, monkeypatch):
    monkeypatch.setitem(PINS, NAME, Pin(OLD, CHECKSUM))
    assert load_pretrained("Dinov2Model", NAME)[1] == {NAME: PINS[NAME]}
    monkeypatch.setitem(PINS, NAME, Pin(OLD, "0" * 64))
    with pytest.raises(CheckpointError, match=r"damaged .*checksum"):
        load_pretrained("Dinov2Model", NAME)


def test_cut_weights_say_what_to_delete(repository):
    weights = repository / "snapshots" / NEW / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:20_000])
    with pytest.raises(CheckpointError, match=f"'{NAME}' are damaged .*; delete {repository} to"):
        load_pretrained("Dinov2Model", NAME)
