import copy
from dataclasses import asdict

import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

from gla.cli.train import main
from gla.core.vocabulary import Vocabulary
from gla.datasets import CaptionedImage
from gla.model.checkpoint import Checkpoint, load_checkpoint, load_encoder
from gla.model.encoders.configs import EncoderConfig
from gla.training import job, trainer
from gla.training.caption_tokens import Batch
from gla.training.data import at_most
from gla.training.examples import FeatureExamples
from gla.training.feature_cache import PhotoFeatures
from gla.training.loop import Schedule
from gla.training.loss import caption_loss
from gla.training.new_decoder import paper_decoder
from gla.training.presets import GLA, PRESETS, find_preset
from gla.training.trainer import Lessons, fit
from tests.support.captions import coco, karpathy, save_photos, saved
from tests.support.frcnn import FEATURE_WIDTH, narrow_config, real_photos
from tests.support.tiny import make_features

TOKENS = torch.tensor([[0, 3, 4, 3, 1], [0, 4, 1, -1, -1], [0, 3, 1, -1, -1]])
each_preset = pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.name)


@pytest.fixture
def photos():
    torch.manual_seed(0)
    features, mask = map(torch.tensor, make_features(0, 3))
    mask[:, 0], mask[:, 5] = True, False
    return PhotoFeatures(features.half(), mask)


def reference_loss(decoder, features, mask):
    """Summed over every word of TOKENS."""
    log_probabilities, _ = decoder(features.float(), mask, TOKENS[:, :-1].clamp(min=0))
    return functional.nll_loss(
        log_probabilities.mT, TOKENS[:, 1:], ignore_index=-1, reduction="sum"
    )


def train(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@each_preset
def test_training_follows_the_references_gradients(preset, photos):
    decoder = paper_decoder(preset, 5, 12, photos)
    found = caption_loss(decoder, Batch(photos.features.float(), photos.mask, TOKENS), 0, 0, preset)
    losses = (found, reference_loss(decoder, *photos) / 8)
    torch.testing.assert_close(*(torch.autograd.grad(x, decoder.parameters()) for x in losses))


@pytest.mark.parametrize(
    ("name", "scene", "objects", "emb", "dropouts"),
    [
        ("GloFeat", True, False, None, [0, 0]),
        ("LocAtt", False, True, None, [0, 0]),
        ("GloLocAtt", True, True, None, [0, 0]),
        ("glolocatt+emb", True, True, 12, [0, 0]),
        ("GloLocAtt+Emb+OneDrop", True, True, 12, [0, 0.5]),
        ("GLA", True, True, 12, [0.5, 0.5]),
    ],
)
def test_a_preset_is_the_papers_variant(name, scene, objects, emb, dropouts, photos, monkeypatch):
    preset, rates = find_preset(name), []
    decoder = paper_decoder(preset, 5, 12, photos)
    monkeypatch.setattr(functional, "dropout", lambda tensor, rate: rates.append(rate) or tensor)
    features = photos.features.float().requires_grad_()
    caption_loss(decoder, Batch(features, photos.mask, TOKENS), 0.5, 0, preset).backward()
    assert (features.grad[:, 0].any(), features.grad[:, 1:].any()) == (scene, objects)
    assert (decoder.config.context_width, rates) == (emb, dropouts)


def test_the_papers_optimiser_is_sgd_with_momentum_on_a_captions_summed_loss(photos, tmp_path):
    vocabulary = Vocabulary.with_specials("ab")
    images = [CaptionedImage(i, None, [list(text)]) for i, text in enumerate(["aba", "b", "a"])]
    decoder = paper_decoder(PRESETS[2], 5, 12, photos)
    by_hand, speeds = copy.deepcopy(decoder), {}
    for rate in [0.01] * 6 + [0.005, 0.0025, 0.00125, 0.000625]:
        by_hand.zero_grad()
        (reference_loss(by_hand, *photos) / 3).backward()
        torch.nn.utils.clip_grad_norm_(by_hand.parameters(), 10)
        for name, weight in by_hand.named_parameters():
            speeds[name] = 0.9 * speeds.get(name, 0) + weight.grad
            weight.data -= rate * speeds[name]

    schedule = Schedule(
        photo_passes=10,
        batch_size=3,
        learning_rate=0.01,
        dropout=0.5,
        optimiser="sgd",
        preset=PRESETS[2],
    )
    fit(
        Checkpoint(EncoderConfig(), decoder, vocabulary),
        Lessons(examples=FeatureExamples(images, photos, None, vocabulary, 0)),
        schedule,
        tmp_path / "p",
        "cpu",
    )
    torch.testing.assert_close(decoder.state_dict(), by_hand.state_dict())


@pytest.mark.parametrize(
    ("arguments", "chosen"),
    [
        ([], ("adamw", 3e-3, None)),
        (["--optimiser", "sgd"], ("sgd", 0.01, None)),
        (["--preset", "GLA"], ("sgd", 0.01, GLA)),
        (["--preset", "GLA", "--optimizer", "adamw"], ("adamw", 3e-3, GLA)),
        (["--preset", "GLA", "--learning-rate", "0.1"], ("sgd", 0.1, GLA)),
    ],
)
def test_a_preset_brings_the_papers_optimiser(arguments, chosen, monkeypatch):
    seen = []
    monkeypatch.setattr(job.Job, "train", lambda self, _: seen.append(self.schedule))
    train("--captions", "c", "--photos", "p", "-o", "o", *arguments)
    assert [(s.optimiser, s.learning_rate, s.preset) for s in seen] == [chosen]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preset", "Glo"], "there are GloFeat, LocAtt"),
        (["--preset", "LocAtt", "--dropout", "0.5"], "--dropout has no place in LocAtt"),
        (["--preset", "GLA", "--layout-captions", "l", "--layout-boxes", "b"], "photos alone"),
        (["--preset", "GloFeat", "--init", "default"], "is no GloFeat"),
        (["--init", "default", "--detector", "d.pt"], "--detector is for a new model"),
        (["--encoder", "vgg"], "there are detr-dinov2, detr-siglip, siglip-regions, vgg16-frcnn"),
        (["--photo-passes", "nan"], "not a finite number"),
    ],
)
def test_options_that_do_not_go_together(arguments, message, tmp_path):
    captions = saved(tmp_path / "c.json", coco(["a bus"]))
    ran = train("--captions", captions, "--photos", tmp_path, "-o", tmp_path / "o", *arguments)
    assert ran.exit_code
    assert message in ran.stderr


def test_the_papers_encoder_trains_from_weight_files_and_a_karpathy_file(tmp_path, monkeypatch):
    config = narrow_config(tmp_path, image_size=64)
    save_photos(tmp_path / "val2014", 2)
    splits = [("train", "a bus"), ("restval", "a cat"), ("test", "secret")]
    captions, seen = saved(tmp_path / "k.json", karpathy(splits)), []
    monkeypatch.setattr(trainer, "caption_loss", lambda *a: seen.append(a[1]) or caption_loss(*a))
    arguments = [
        *("--captions", captions, "--photos", tmp_path, "--hidden", 6, "--encoder", config.name),
        *("--scene", config.scene, "--detector", config.detector, "--anchor-sizes", "12,32,96"),
        *("--image-size", 64, "--proposals", 16, "--candidates", 60),
    ]
    assert train(*arguments, "-o", tmp_path / "out").exit_code == 0
    model = load_checkpoint(tmp_path / "out")
    assert asdict(model.encoder_config) == asdict(config) | {"detector_kind": "auto"}
    assert model.decoder.config.feature_width == FEATURE_WIDTH
    assert model.vocabulary.words[3:] == ("a", "bus", "cat")
    assert all(batch.features[batch.mask].any(-1).all() for batch in seen)  # no row was blanked

    layouts = ["--layout-captions", captions, "--layout-boxes", captions]
    assert (
        "cannot learn from --layout-boxes"
        in train(*arguments, *layouts, "-o", tmp_path / "no").stderr
    )


@pytest.mark.parametrize("name", ["detr-dinov2", "vgg16-frcnn"])
def test_a_model_that_reads_no_objects_has_no_detector(name, checkpoint, tmp_path):
    config = narrow_config(tmp_path) if name == "vgg16-frcnn" else checkpoint.encoder_config
    save_photos(tmp_path, 2)
    captions = saved(tmp_path / "c.json", coco(["a bus", "a cat"]))
    data = "--captions", captions, "--photos", tmp_path, "--photo-passes", 1
    arguments = [
        *(*data, "--hidden", 6, "--encoder", name, "--scene", config.scene),
        *("--image-size", config.image_size, "--scene-size", config.scene_size),
        *("--detector", tmp_path / "absent.pt"),
    ]
    assert train(*arguments, "--objects", 0, "-o", tmp_path / "own").exit_code == 0
    assert train(*arguments, "--preset", "GloFeat", "-o", tmp_path / "paper").exit_code == 0
    full, alone = load_encoder(config), load_checkpoint(tmp_path / "paper").load_encoder()
    pixels = real_photos(config.image_size, 2)
    features, mask, boxes, *_ = alone(pixels)
    assert features.equal(full(pixels).features[:, :1, : full.scene_width])
    assert (mask.tolist(), boxes.shape) == ([[True], [True]], (2, 0, 4))
    ran = train(*data, "--init", tmp_path / "own", "--preset", "GLA", "-o", tmp_path / "no")
    assert "needs objects" in ran.stderr


def test_a_limit_on_photos_takes_those_with_the_most_captions_in_any_order():
    images = [CaptionedImage(i, f"{i}.png", [["a"]] * (1 + (i == 5))) for i in range(9)]
    chosen = at_most(images, 4)
    assert len(chosen) == 4
    assert images[5] in chosen
    assert at_most(images[::-1], 4) == chosen[::-1]


@pytest.mark.parametrize("name", ["GloLocAtt", "GloLocAttEmb"])
@pytest.mark.parametrize(("width", "share"), [(768, 1), (3072, 0.25)])
def test_adam_moves_the_weights_that_read_wide_features_less(name, width, share, tmp_path):
    torch.manual_seed(0)
    rows = PhotoFeatures(torch.rand(2, 3, width).half(), torch.ones(2, 3, dtype=torch.bool))
    preset, vocabulary = find_preset(name), Vocabulary.with_specials(["<unk>", "a", "b"])
    decoder = paper_decoder(preset, len(vocabulary), 8, rows)
    before = copy.deepcopy(decoder.state_dict())
    images = [CaptionedImage(n, None, [[word] * 3]) for n, word in enumerate("ab")]
    lessons = Lessons(examples=FeatureExamples(images, rows, None, vocabulary, 0))
    schedule = Schedule(photo_passes=1, batch_size=2, learning_rate=1e-3, preset=preset)
    fit(Checkpoint(EncoderConfig(), decoder, vocabulary), lessons, schedule, tmp_path / "p", "cpu")

    moved = {n: (weight - before[n]).abs() for n, weight in decoder.state_dict().items()}
    words, context = moved["lstm2.weight_ih"].tensor_split([8], dim=1)
    for reader in (moved["attention_key.weight"], moved.get("context.weight", context)):
        assert reader.max() / words.max() == pytest.approx(share, rel=0.05)
