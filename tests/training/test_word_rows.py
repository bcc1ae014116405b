"""Training on detr-siglip: photos, layouts, text alone and nouns."""

import json

import pytest
import torch
from click.testing import CliRunner

from gla.cli.train import main
from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.datasets import CaptionedImage
from gla.model.beam_search import beam_search
from gla.model.checkpoint import load_checkpoint
from gla.training import tied_output
from gla.training.caption_tokens import Batch, CaptionTokens
from gla.training.examples import FeatureExamples
from gla.training.feature_cache import PhotoFeatures, cached_features
from gla.training.loss import caption_loss
from gla.training.siglip.noun_swaps import swapped_images
from gla.training.siglip.simulation import Simulation
from gla.training.siglip.text_models import embed_words
from gla.training.siglip.word_space import agreement, word_vectors
from tests.support import siglip
from tests.support.captions import coco, save_photos
from tests.support.stored import TINY
from tests.support.tiny import make_decoder, make_features

CAPTIONS = ["a red bus", "two cats sleep", "the dog runs"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def image(*captions):
    return CaptionedImage(0, None, [caption.split() for caption in captions])


def texts(model, features, mask):
    beams = beam_search(model.decoder, model.vocabulary, features.float(), mask, SearchOptions())
    return [" ".join(model.vocabulary.words[token] for token in beam[0].tokens) for beam in beams]


def from_text_alone(model, caption):
    """The model's caption for rows that are simulated from `caption`."""
    rows = model.load_encoder().words_fp32
    embedded = embed_words(model.encoder_config.word_model, model.vocabulary.words)
    vectors = word_vectors(embedded, rows.word_centre, rows.word_map)
    tokens = CaptionTokens([[image(caption)]], model.vocabulary)
    torch.manual_seed(0)
    seen = Simulation(tokens, model.vocabulary, vectors, rows).describe(torch.zeros(9).long())
    features = rows.rows_of_classes(*seen, torch.zeros(9, 10, 5), torch.zeros(9, 10, 4))
    found = texts(model, features, torch.tensor([True] + [False] * 10 + [True] * 5).expand(9, -1))
    return max(found, key=found.count)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a model that was trained on every kind of data."""
    folder = tmp_path_factory.mktemp("siglip")
    config = siglip.tiny_config(folder)
    save_photos(folder, 3)
    (folder / "captions.json").write_text(json.dumps(coco(CAPTIONS)))
    (folder / "layouts.json").write_text(json.dumps(coco(["hot tea"])))
    box = {"image_id": 0, "category_id": 7, "bbox": [20, 10, 160, 80]}
    boxes = coco([""]) | {"categories": [{"id": 7, "name": "cup"}], "annotations": [box]}
    (folder / "boxes.json").write_text(json.dumps(boxes))
    (folder / "text.txt").write_text("an owl hoots\n" * 4)
    (folder / "nouns.txt").write_text("bus\ndog\nOwl\ntea\nyak\nkiwi\nowl\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLA_CACHE_DIR", str(folder / "cache"))
        result = run(
            *("--encoder", "detr-siglip", "--scene", config.scene, "--detector", TINY / "detector"),
            *("--word-model", config.word_model, "--image-size", 48, "--scene-size", 32),
            *("--captions", folder / "captions.json", "--photos", folder, "--photo-passes", 300),
            *("--layout-captions", folder / "layouts.json", "--layout-passes", 100),
            *("--layout-boxes", folder / "boxes.json", "--nouns", folder / "nouns.txt"),
            *("--text", folder / "text.txt", "--text-passes", 40, "--hidden", 15),
            *("--batch-size", 12, "--learning-rate", 0.03, "--dropout", 0, "--half"),
            *("-o", folder / "model"),
        )
    assert result.exit_code == 0, result.stderr
    return folder


def test_a_new_model_learns_from_photos_and_from_text(folder):
    model = load_checkpoint(folder / "model")
    files = [folder / f"{i}.png" for i in range(3)]
    assert texts(model, *cached_features(model.load_encoder(), files, "cpu")) == CAPTIONS
    assert from_text_alone(model, "an owl hoots").endswith("hoots")
    assert {"yak", "kiwi"} < set(model.vocabulary.words)
    assert model.search_defaults == {"no_repeat_ngram_size": 3}


def test_text_and_nouns_widen_a_trained_model(folder, tmp_path):
    (tmp_path / "text.txt").write_text("my quokka smiles\n")
    (tmp_path / "nouns.txt").write_text("quokka\ndog\n")
    result = run(
        *("--init", folder / "model", "--text", tmp_path / "text.txt", "--text-passes", 200),
        *("--nouns", tmp_path / "nouns.txt", "--learning-rate", 0.01, "-o", tmp_path / "wider"),
    )
    assert "3 new words join the vocabulary: my, quokka, smiles" in result.stderr
    old, new = load_checkpoint(folder / "model"), load_checkpoint(tmp_path / "wider")
    assert from_text_alone(new, "my quokka smiles") == "my quokka smiles"
    nouns = [new.vocabulary.words[token] for token in new.encoder_tables["noun_tokens"]]
    assert nouns == ["bus", "dog", "owl", "tea", "yak", "kiwi", "quokka"]
    assert torch.equal(new.encoder_tables["noun_keys"][:6], old.encoder_tables["noun_keys"])


def test_a_rare_noun_takes_the_place_of_a_common_one(folder):
    model = load_checkpoint(folder / "model")
    images = [image("an owl sees an owl", "the owl", "a bird")] * 4
    swapped = swapped_images(images, model.vocabulary, model.load_encoder().words_fp32, 5)
    assert {" ".join(c) for found in swapped for c in found.captions} == {
        "a kiwi sees a kiwi",
        "the kiwi",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--init", TINY / "checkpoint"], "detr-dinov2 encoder cannot learn from --text"),
        (["--encoder", "detr-siglip"], "needs --nouns, --captions and --photos"),
    ],
)
def test_data_that_an_encoder_cannot_use_is_refused(tmp_path, arguments, message):
    assert message in run(*arguments, "--text", tmp_path / "t", "-o", tmp_path / "out").stderr


def test_agreement_counts_what_other_captions_say():
    vocabulary = Vocabulary.with_specials([*(f"w{i}" for i in range(200)), *"abcx"])
    images = [image("a b", "a b", "x x"), image("a c")]
    assert agreement(CaptionTokens([images], vocabulary)).tolist() == [0.5, 0.5, 0, 0]


def test_a_pass_takes_each_caption_as_often_as_its_weight():
    photos = PhotoFeatures(torch.zeros(4, 1, 1), torch.ones(4, 1, dtype=torch.bool))
    examples = FeatureExamples([image("a")] * 4, photos, None, Vocabulary.with_specials("a"), 0)
    examples._weights = torch.tensor([2.0, 0, 1, 1])
    assert examples.order(3).bincount().tolist() == [6, 0, 3, 3]


def test_the_sampled_softmax_estimates_the_tied_layers_loss(monkeypatch):
    decoder, _ = make_decoder(words=60)
    decoder.output.weight.data = decoder.embed.weight.data @ torch.randn(9, 21) / 3
    batch = Batch(*map(torch.tensor, make_features(0, 1)), torch.tensor([[0, 50, 8, 1]]))
    exact, weight = caption_loss(decoder, batch, 0, 0), decoder.output.weight.clone()
    monkeypatch.setattr(tied_output, "COMMON_WORDS", 5)
    monkeypatch.setattr(tied_output, "SAMPLED_WORDS", 25)
    with tied_output.staying_tied(decoder):
        sampled = torch.stack([caption_loss(decoder, batch, 0, 0) for _ in range(50)]).detach()
        with torch.no_grad():
            torch.testing.assert_close(caption_loss(decoder, batch, 0, 0), exact)
    assert sampled.std() > 0
    assert abs(sampled.mean() - exact) < 3 * sampled.std() / 50**0.5 + sampled.var()
    torch.testing.assert_close(decoder.output.weight, weight)
