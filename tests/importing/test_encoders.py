import copy
from dataclasses import asdict

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from gla import CheckpointError, GlaError
from gla.importing.own_encoder import OwnEncoder
from gla.importing.sources import load_model
from gla.model.encoders.base import Encoding
from gla.model.encoders.registry import load_encoder
from tests.support import frcnn
from tests.support.own_models import Stripes, prefixed, seeded_stripes
from tests.support.tiny import FEATURE_WIDTH, make_decoder

STRIPES = "tests.support.own_models:Stripes"


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    from gla.photos.finding import sample_photos

    monkeypatch.setattr("gla.importing.own_encoder.sample_photos", lambda: sample_photos()[4:6])


def pixels_for(encoder):
    size = getattr(encoder, "image_size", None) or encoder.config.image_size
    return torch.randint(256, (2, size, size, 3), generator=torch.manual_seed(1)).byte()


@torch.no_grad()
def assert_encodes_like(found, original):
    expected = original(pixels := pixels_for(original))
    expected = Encoding(**expected) if isinstance(expected, dict) else expected
    torch.testing.assert_close(found(pixels).outputs(), expected.outputs())


def encoder_of(tensors, encoder, weights=None, width=FEATURE_WIDTH, **settings):
    decoder, vocabulary = make_decoder(feature_width=width)
    options = {"vocabulary": vocabulary, "encoder": encoder, "encoder_weights": weights}
    return load_model(dict(decoder.state_dict()) | tensors, **options, **settings).encoder


def changed(**changes):
    return lambda found: found | {name: change(found[name]) for name, change in changes.items()}


@pytest.mark.parametrize(
    "change",
    [
        lambda found: found,
        lambda found: tuple(found.values()),
        lambda found: Encoding(**found),
        changed(mask=torch.Tensor.float, labels=torch.Tensor.int),
    ],
)
def test_outputs_may_come_in_any_usual_form(change):
    encoder = OwnEncoder(seeded_stripes(change))
    assert (encoder.feature_width, encoder.config.objects) == (FEATURE_WIDTH, 4)
    assert_encodes_like(encoder, seeded_stripes())


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        (lambda found: found["features"][:, 0], 1),
        (lambda found: found["features"][:, 0, :, None, None], 1),
        (lambda found: found["features"], 5),
        (lambda found: {"features": found["features"][:, :3]}, 3),
        (lambda found: found["features"][:, :4].unflatten(1, (2, 2)), 4),
        (lambda found: found["features"][:, :4].unflatten(1, (2, 2)).permute(0, 3, 1, 2), 4),
    ],
)
@torch.no_grad()
def test_a_vector_or_a_grid_needs_no_mask_and_no_boxes(change, rows):
    encoder = OwnEncoder(seeded_stripes(change))
    assert (encoder.rows, encoder.config.objects, encoder.feature_width) == (rows, 0, FEATURE_WIDTH)
    features, mask, *of_objects = encoder(pixels := pixels_for(encoder))[:5]
    assert features.equal(seeded_stripes()(pixels)["features"][:, :rows])
    assert mask.tolist() == [[True] * rows] * 2
    assert [tuple(tensor.shape) for tensor in of_objects] == [(2, 0, 4), (2, 0), (2, 0)]


def first_two(tensor):
    return tensor[:, :2]


@pytest.mark.parametrize(
    ("change", "objects"),
    [
        (lambda found: (found["features"], found["mask"]), 0),
        (changed(boxes=first_two, labels=first_two, scores=first_two), 2),
    ],
)
@torch.no_grad()
def test_rows_without_a_box_keep_their_mask(change, objects):
    encoder = OwnEncoder(seeded_stripes(change), labels=["a", "b", "c"])
    assert (encoder.rows, encoder.config.objects) == (5, objects)
    pixels = pixels_for(encoder)
    assert encoder(pixels).mask.equal(seeded_stripes()(pixels)["mask"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda found: found["features"].numpy(), r"returns \(ndarray\); an encoder takes uint8"),
        (lambda found: {"grid": found["features"]}, r"returns \(NoneType, "),
        (lambda found: found | {"labels": None, "scores": None}, "Tensor, NoneType, NoneType"),
        (lambda found: found["features"][..., None], "axis of the channels cannot be told"),
        (changed(boxes=lambda b: b.repeat(1, 2, 1)), r"boxes \[2, 8, 4\], .* be \[2, 4, 4\]"),
        (lambda found: found["absent"], r"fails on pixels \[2, 16, 16, 3\] with KeyError"),
        (changed(features=lambda f: f[0]), r"returns features \[5, 1, 59\], but for 2 photos"),
        (changed(mask=lambda m: m[:, 1:]), r"mask \[2, 4\], .* must be \[2, 5\]"),
        (changed(mask=lambda m: m * -1e9), "not true or 1"),
        (changed(mask=torch.zeros_like), "not true or 1"),
        (changed(features=torch.log), "NaN or infinity in its features"),
        (changed(boxes=lambda b: b * 224), "not pixels"),
        (changed(labels=lambda numbers: numbers + 3), "has names for 0 to 2 only"),
        (changed(features=lambda f: f - f.mean(0)), "alone than in a batch"),
        (changed(features=nn.functional.dropout), "no random numbers"),
    ],
)
def test_a_breach_of_the_contract_is_named(change, message):
    with pytest.raises(CheckpointError, match=f"the encoder Stripes .*{message}"):
        OwnEncoder(seeded_stripes(change), labels=["a", "b", "c"])


@pytest.mark.parametrize("prefix", ["encoder.", "model.encoder.module.", "encoder._orig_mod."])
def test_weights_come_from_beside_the_decoder(prefix):
    original = seeded_stripes()
    original.norm.running_mean += 1
    assert_encodes_like(encoder_of(prefixed(prefix, original.state_dict()), STRIPES), original)


def test_weights_and_labels_come_from_files(tmp_path):
    torch.save({"encoder": seeded_stripes().state_dict()}, tmp_path / "encoder.pt")
    (tmp_path / "labels.txt").write_bytes("\ufeffcat\r\nhot dog\r\ncafé\r\n\r\n".encode())
    found = encoder_of({}, STRIPES, tmp_path / "encoder.pt", labels=tmp_path / "labels.txt")
    assert found.label_names == ("cat", "hot dog", "café")
    assert_encodes_like(found, seeded_stripes())


def test_a_function_in_a_file_may_bring_its_weights_and_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour.py").write_text("from tests.support.own_models import seeded_stripes")
    (tmp_path / "model.py").write_text("from neighbour import seeded_stripes as make")
    assert_encodes_like(encoder_of({}, f"{tmp_path / 'model.py'}:make"), seeded_stripes())


@pytest.mark.parametrize(
    ("tensors", "encoder", "settings", "message"),
    [
        ({}, STRIPES, {}, "gives random weights, such as cnn.weight"),
        ({}, "absent_module:Net", {}, "No module named 'absent_module'"),
        ({}, "absent.py:Net", {}, "No such file"),
        ({}, "torch.nn:Linear", {}, "TypeError.* takes no arguments"),
        ({}, "collections:Counter", {}, "not an nn.Module"),
        ({}, "resnet", {}, "unknown encoder 'resnet'"),
        ({}, nn.Identity(), {}, "give --image-size"),
        ({}, nn.Conv2d(3, 3, 1), {"image_size": 3}, "normalises them itself"),
        ({}, Stripes(), {"mean": (0, 0, 0)}, "no option --mean .* its own preprocessing"),
        ({}, Stripes(), {"vocab": []}, "there is no option --vocab"),
        ({"encoder.cnn.bias": torch.ones(3)}, STRIPES, {}, r"(?s)missing: cnn.weight.*is \[3\]"),
        ({"encoder.cnn.bias": torch.ones(3)}, None, {}, "(?s)left over: encoder.cnn.bias.*FILE.py"),
        ({"encoder.cnn.bias": torch.ones(3)}, STRIPES, {"weights": "w.pt"}, "and so does w.pt"),
    ],
)
def test_the_cause_is_named(tensors, encoder, settings, message):
    with pytest.raises(GlaError, match=message):
        encoder_of(tensors, encoder, **settings)


def test_the_default_encoder_takes_fine_tuned_weights_and_checks_their_preprocessing(encoder):
    settings = asdict(encoder.config)
    name = settings.pop("name")
    with torch.no_grad():
        encoder.scene.layernorm.bias.normal_()
        encoder.detector.class_labels_classifier.bias.normal_()
    tensors = prefixed("encoder.", encoder.state_dict())
    assert_encodes_like(encoder_of(tensors, name, **settings), encoder)
    with pytest.raises(CheckpointError, match=r"encoder\.normalise\.mean was saved with other"):
        encoder_of(tensors, name, **settings, mean=(0.5, 0.5, 0.5))


def test_the_papers_encoder_takes_its_weights_from_the_same_file(tmp_path):
    caffe = {"mean": (104, 117, 124), "std": (50, 50, 50), "channel_order": "bgr"}
    original = load_encoder(frcnn.narrow_config(tmp_path, pixel_range=255, **caffe))
    settings = asdict(original.config)
    name, _, _ = (settings.pop(key) for key in ("name", "scene", "detector"))
    tensors = prefixed("encoder.", original.state_dict())
    found = encoder_of(tensors, name, width=original.feature_width, **settings)
    assert_encodes_like(found, original)


def test_a_live_model_is_read_whole_and_left_as_it_is():
    decoder, vocabulary = make_decoder(attends_to="local", image_in_candidate=False)
    inner = nn.ModuleDict({"encoder": seeded_stripes(), "decoder": decoder}).half().train()
    inner.vocab = list(vocabulary.words)
    before = copy.deepcopy(inner.state_dict())
    wrapped = nn.DataParallel(nn.ModuleDict({"model": torch.compile(inner)}))

    found = load_model(wrapped)
    assert (found.decoder.config, found.vocabulary) == (decoder.config, vocabulary)
    assert found.decoder.output.weight.equal(decoder.output.weight.float())
    assert_encodes_like(found.encoder, seeded_stripes().half().float())
    assert all(module.training for module in inner.modules())
    torch.testing.assert_close(inner.state_dict(), before, atol=0, rtol=0)


def test_a_live_encoder_may_have_any_name_in_the_model():
    decoder, vocabulary = make_decoder()
    model = nn.ModuleDict({"backbone": seeded_stripes(), "head": decoder})
    found = load_model(model, vocabulary=vocabulary, encoder=model.backbone)
    assert_encodes_like(found.encoder, model.backbone)


def pruned_stripes():
    encoder = seeded_stripes()
    prune.l1_unstructured(encoder.cnn, "weight", 0.5)
    return encoder


@pytest.mark.parametrize("encoder", [None, STRIPES, f"{__file__}:pruned_stripes"])
def test_a_pruned_model_is_read_live_or_as_a_state_dict(encoder):
    decoder, vocabulary = make_decoder()
    for layer, name in ((decoder.lstm1, "weight_hh"), (decoder.output, "bias")):
        prune.l1_unstructured(layer, name, 0.5)
    model = nn.ModuleDict({"encoder": pruned_stripes(), "decoder": decoder})
    given = model.state_dict() if encoder else model

    found = load_model(given, vocabulary=vocabulary, encoder=encoder)
    assert found.decoder.lstm1.weight_hh.equal(decoder.lstm1.weight_hh)
    assert found.decoder.output.bias.equal(decoder.output.bias)
    assert_encodes_like(found.encoder, model.encoder)
    assert prune.is_pruned(model.encoder)
    assert not prune.is_pruned(found.encoder)


def test_weights_that_are_computed_from_others_are_explained():
    decoder, vocabulary = make_decoder()
    parametrizations.weight_norm(decoder.output)
    with pytest.raises(CheckpointError, match="remove_parametrizations"):
        load_model(decoder.state_dict(), vocabulary=vocabulary)
