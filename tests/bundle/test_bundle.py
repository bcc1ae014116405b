import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import gla
from gla.bundle.manifest import (
    CONFIDENCE_TERMS,
    CONTENTS,
    FORMAT_VERSION,
    FUSED_LAYERS,
    MANIFEST,
    MANIFEST_CHECKSUM,
)
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.core.files import sha256_of_file
from gla.core.search import SearchOptions
from gla.model.beam_search import beam_search
from gla.model.checkpoint import load_checkpoint, load_encoder
from gla.parity.limits import LIMITS
from tests.support.pictures import pictures
from tests.support.stored import BUNDLE, DATA, TINY
from tests.support.tiny import make_features

each_file = pytest.mark.parametrize("name", [MANIFEST, MANIFEST_CHECKSUM, *CONTENTS])
STORED_BUNDLES = sorted(DATA.glob("format-*/bundle-*"))
FORMAT_3 = {"format_version": 3, "untrained": False, "search_defaults": {}, "pins": {}}
PHOTOS = pictures(6, size=(48, 48))


def test_a_bundle_of_every_format_is_stored():
    versions = {open_bundle(folder).manifest.format_version for folder in STORED_BUNDLES}
    assert versions == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("decoder", ["fused", "onnx"])
@pytest.mark.parametrize("stored", STORED_BUNDLES, ids=lambda path: "/".join(path.parts[-2:]))
def test_a_bundle_of_every_released_format_still_captions(stored, decoder):
    expected = json.loads((stored.parent / "captions.json").read_text())
    captioner = gla.Captioner(stored, "cpu", decoder=decoder)
    found, tolerance = captioner.caption(PHOTOS), LIMITS[captioner.backend.precision].near_tie
    if captioner.backend.precision == "int8":  # over 20 steps the tiny model amplifies roundings
        found = captioner.caption(PHOTOS, max_length=2)
        exact = gla.Captioner(stored.with_name("bundle-fp32"), "cpu").caption(PHOTOS, max_length=2)
        expected = [{"text": c.text, "score": c.score} for c in exact]
    assert [c.text for c in found] == [e["text"] for e in expected]
    assert [c.score for c in found] == pytest.approx([e["score"] for e in expected], abs=tolerance)


def test_the_stored_fused_encoder_still_runs_with_its_search_defaults():
    captioner = gla.Captioner(DATA / "format-3" / "fused-int8", "cpu", encoder="fused")
    found = captioner.caption(PHOTOS, max_length=2, no_repeat_ngram_size=0)
    exact = gla.Captioner(BUNDLE, "cpu").caption(PHOTOS, max_length=2)
    assert [c.text for c in found] == [c.text for c in exact]
    scores = pytest.approx([c.score for c in exact], abs=LIMITS["int8"].near_tie)
    assert [c.score for c in found] == scores
    assert all(len(set(c.words)) == len(c.words) for c in captioner.caption(PHOTOS, min_length=15))


def test_fingerprints_are_as_released_and_cover_the_search_defaults():
    """Job files hold them."""
    manifest = open_bundle(BUNDLE).manifest
    assert manifest.fingerprint == "d5f3dd76f68a2ff3"
    assert replace(manifest, search_defaults={"beam_size": 2}).fingerprint != manifest.fingerprint


@torch.no_grad()
def test_a_compact_checkpoint_of_format_2_still_opens():
    """The expected figures are those of the fp32 model that it was saved from."""
    model = load_checkpoint(DATA / "checkpoint-format-2")
    features, mask = map(torch.tensor, make_features(0, 1, width=33, rows=16))
    log_probabilities, _ = model.decoder(features, mask, torch.tensor([[0, 5, 9]]))
    assert log_probabilities[0, -1, 7].item() == pytest.approx(-4.9958, abs=5e-3)
    assert model.encoder_tables["noun_keys"].norm(dim=1).tolist() == pytest.approx([1] * 20, 5e-3)
    assert (model.encoder_config.noun_rows, model.search_defaults) == (
        5,
        {"no_repeat_ngram_size": 3},
    )


@pytest.mark.parametrize("stored", [path.parent for path in DATA.glob("format-*/checkpoint")])
@torch.no_grad()
def test_a_checkpoint_of_every_released_format_still_captions(stored, monkeypatch):
    monkeypatch.chdir(stored)
    model = load_checkpoint(stored / "checkpoint")
    features, mask, *_ = load_encoder(model.encoder_config)(torch.tensor(np.stack(PHOTOS)))
    beams = beam_search(model.decoder, model.vocabulary, features, mask, SearchOptions())
    found = [" ".join(model.vocabulary.words[t] for t in beam[0].tokens) for beam in beams]
    assert found == [e["text"] for e in json.loads((stored / "captions.json").read_text())]


@each_file
@pytest.mark.parametrize("damage", ["missing", "halved", "altered"])
def test_a_damaged_file_is_refused_by_name(bundle_copy, name, damage):
    path = bundle_copy / name
    data = path.read_bytes()
    half = len(data) // 2
    path.unlink()
    if damage != "missing":
        rest = bytes([data[half] ^ 1]) + data[half + 1 :]
        path.write_bytes(data[:half] + (rest if damage == "altered" else b""))
    with pytest.raises(gla.BundleError, match=name) as refusal:
        gla.Captioner(bundle_copy, "cpu")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", [MANIFEST, "vocabulary.json"])
def test_changed_line_endings_are_named(bundle_copy, name):
    (bundle_copy / name).write_bytes((BUNDLE / name).read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(gla.BundleError, match=f"{name}: its line endings were changed"):
        open_bundle(bundle_copy)


def test_damage_to_the_graphs_structure_is_reported_as_damage(bundle_copy):
    """ONNX Runtime reads the graph while it is being hashed."""
    path, random = bundle_copy / "encoder.onnx", np.random.default_rng(0)
    original = path.read_bytes()
    for place in random.integers(len(original) // 2, size=12):
        path.write_bytes(original[:place] + bytes([original[place] ^ 0x44]) + original[place + 1 :])
        with pytest.raises(gla.BundleError, match="damaged or altered"):
            gla.Captioner(bundle_copy, "cpu")


def edit_manifest(folder, **changes):
    path = folder / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    (folder / MANIFEST_CHECKSUM).write_text(sha256_of_file(path))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, r"format_version 99 is newer than this gla reads \(4\); upgrade"),
        ({"weight_layout": 2}, "weight_layout 2 is newer"),
        ({"image_size": "48"}, "image_size is missing, or is not of type int"),
        ({"image_size": 64}, r"pixels is \(48, 48, 3\), but the manifest implies \(64, 64, 3\)"),
        ({"precision": "fp16"}, "embedding is float32"),
        ({"precision": "fp4"}, "precision is 'fp4'"),
        (FORMAT_3 | {"search_defaults": None}, "search_defaults is missing"),
        (FORMAT_3 | {"search_defaults": {"beam_size": 0}}, "search_defaults: beam_size must be"),
        (FORMAT_3 | {"search_defaults": {"top_p": 1}}, "sets top_p, which this gla lacks"),
        ({"files": dict.fromkeys((*CONTENTS, FUSED_LAYERS), "0")}, "all of fused_before"),
        ({"confidence": {"bias": 1.0}}, "confidence must give a number for each of bias, best"),
        ({"confidence": dict.fromkeys(CONFIDENCE_TERMS, "1")}, "confidence must give a number"),
        ({"confidence": dict.fromkeys(CONFIDENCE_TERMS, 1)}, "support is None, but the manifest"),
        ({"files": {"../elsewhere": "0"}}, "files must list exactly"),
    ],
)
def test_a_manifest_with_a_valid_checksum_is_still_checked(bundle_copy, changes, message):
    edit_manifest(bundle_copy, **changes)
    with pytest.raises(gla.BundleError, match=message):
        gla.Captioner(bundle_copy, "cpu")


@pytest.mark.parametrize("decoder", ["fused", "onnx"])
def test_shapes_that_disagree_with_the_weights_are_refused(bundle_copy, decoder):
    manifest = open_bundle(bundle_copy).manifest
    seal(bundle_copy, replace(manifest, decoder=replace(manifest.decoder, hidden_width=4000)))
    with pytest.raises(gla.BundleError, match="000"):
        gla.Captioner(bundle_copy, "cpu", decoder=decoder)


def test_the_wrong_kind_of_folder_is_explained(tmp_path):
    with pytest.raises(gla.BundleError, match="is a checkpoint; make a bundle"):
        gla.Captioner(TINY / "checkpoint")
    with pytest.raises(gla.BundleError, match="no such folder"):
        gla.Captioner(tmp_path / "absent")
