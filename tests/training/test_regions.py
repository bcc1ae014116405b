"""Training on siglip-regions: the head, the decoder, self-critical training and the confidence."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from pycocoevalcap.cider.cider import Cider as PublishedCider
from safetensors.torch import load_file

import gla
from gla.cli import bench, export
from gla.cli.train import main
from gla.core.vocabulary import Vocabulary
from gla.datasets import CaptionedImage
from gla.model.checkpoint import load_checkpoint, save_checkpoint
from gla.model.encoders.regions.head import Predictions, best_objects
from gla.model.encoders.regions.siglip import Patches, Pooling, load_vision
from gla.photos.pixels import load_pixels
from gla.training import trainer
from gla.training.caption_tokens import CaptionTokens
from gla.training.data import Data, read_corpus
from gla.training.feature_cache import cached_features
from gla.training.held_out import captions_of
from gla.training.regions.mentions import PhraseCutter, link_words
from gla.training.regions.recipe import RegionsRecipe
from gla.training.self_critical import Cider
from tests.support import siglip
from tests.support.captions import coco, quick_meteor, saved  # noqa: F401

PHOTOS = 24
THINGS = (("apple", (255, 0, 0)), ("blue jay", (0, 0, 255)))
CAPTIONS = ("an apple on a table", "a blue jay in a tree")


def run(*arguments):
    ran = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert ran.exit_code == 0, ran.stderr
    return ran


def images(*each):
    return [CaptionedImage(0, None, [text.split() for text in texts]) for texts in each]


def captions(model, folder, count=2):
    rows = cached_features(model.load_encoder(), [folder / f"{n}.png" for n in range(count)], "cpu")
    return tuple(" ".join(words) for words, _ in captions_of(model, rows))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Photos of coloured squares, the head that finds them, and a model on that head."""
    folder, random = tmp_path_factory.mktemp("regions"), np.random.default_rng(0)
    config, boxes = siglip.tiny_config(folder), []
    for number in range(PHOTOS):
        pixels = np.full((100, 200, 3), 116, np.uint8)
        x, y = 50 * int(random.integers(3)), 25 * int(random.integers(3))
        pixels[y : y + 50, x : x + 100] = THINGS[number % 2][1]
        Image.fromarray(pixels).save(folder / f"{number}.png")
        boxes.append({"image_id": number, "category_id": number % 2, "bbox": [x, y, 100, 50]})
    written = coco(CAPTIONS * (PHOTOS // 2))
    categories = [{"id": number, "name": name} for number, (name, _) in enumerate(THINGS)]
    saved(folder / "captions.json", written)
    saved(folder / "boxes.json", written | {"annotations": boxes, "categories": categories})
    saved(folder / "subjects.json", {"0.png": ["apple"], "1.png": ["jay"], "2.png": ["yak"]})
    (folder / "text.txt").write_text("an owl hoots\n" * 4)
    (folder / "nouns.txt").write_text("table\ntree\nowl\nApple\nyak\n")
    encoder = "--encoder", "siglip-regions", "--scene", config.scene
    encoder += "--image-size", 32, "--scene-size", 32
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLA_CACHE_DIR", str(folder / "cache"))
        fitted = run(
            *("--fit-detector", *encoder, "--boxes", folder / "boxes.json", "--photos", folder),
            *("--photo-passes", 25, "--learning-rate", 3e-3, "--hold-out", 0.2),
            *("-o", folder / "head.safetensors"),
        )
        (folder / "report.txt").write_text(fitted.stdout)
        run(
            *(
                *encoder,
                "--word-model",
                config.word_model,
                "--detector",
                folder / "head.safetensors",
            ),
            *("--captions", folder / "captions.json", "--photos", folder, "--photo-passes", 20),
            *(
                "--layout-captions",
                folder / "captions.json",
                "--layout-boxes",
                folder / "boxes.json",
            ),
            *("--text", folder / "text.txt", "--text-passes", 20, "--nouns", folder / "nouns.txt"),
            *("--subjects", folder / "subjects.json", "--subject-photos", folder, "--hidden", 15),
            *("--batch-size", 12, "--learning-rate", 0.03, "--dropout", 0, "--half"),
            *("-o", folder / "model"),
        )
    (folder / "head.safetensors").rename(folder / "moved.safetensors")  # the checkpoint holds it
    return folder


def test_the_head_finds_held_out_objects(folder):
    label, figure, *_ = (folder / "report.txt").read_text().split()
    assert label == "AP50"
    assert float(figure) > 80


def test_the_model_names_what_it_sees_and_is_sure_of_nothing_else(folder):
    model = load_checkpoint(folder / "model")
    assert captions(model, folder) == CAPTIONS
    encoder, token = model.load_encoder(), model.vocabulary.words.index
    assert encoder.label_names == ("apple", "blue jay", "table", "tree", "owl", "yak")
    assert list(encoder.confidence) == ["bias", "best", "worst", "word_score"]
    pixels = np.stack([load_pixels(folder / f"{n}.png", 32).square for n in range(2)])
    found = encoder(torch.from_numpy(pixels))
    assert [{*row} & {0, 1} for row in found.keywords.tolist()] == [{0}, {1}]
    assert found.support[1, token("apple")] < 0 <= found.support[0, token("apple")]
    assert not found.support[:, token("on")].any()


def test_fine_tuning_learns_a_new_word_and_rehearses_the_old_ones(folder, tmp_path, monkeypatch):
    (tmp_path / "own.csv").write_text("file,caption\n0.png,a Zorb on a table\n2.png,a Zorb\n")
    (tmp_path / "nouns.txt").write_text("Zorb\n")
    seen, fit = [], trainer.fit
    monkeypatch.setattr("gla.training.job.fit", lambda *a: seen.append(a[1]) or fit(*a))
    run(
        *("--init", folder / "model", "--captions", tmp_path / "own.csv", "--photos", folder),
        *("--nouns", tmp_path / "nouns.txt", "--photo-passes", 150, "--learning-rate", 0.01),
        *("-o", tmp_path / "tuned"),
    )
    tuned = load_checkpoint(tmp_path / "tuned")
    apple, jay = captions(tuned, folder)
    assert apple.startswith("a Zorb")
    assert jay == CAPTIONS[1]
    assert len(seen[0].rehearsal.captions.tokens) > 100
    encoder = tuned.load_encoder()
    assert encoder.label_names[-1] == "Zorb"
    assert encoder.confidence == load_checkpoint(folder / "model").load_encoder().confidence


def test_self_critical_training_moves_towards_the_rewarded_caption(folder, tmp_path):
    shorter = ("an apple", "a blue jay")
    saved(tmp_path / "short.json", coco(shorter * (PHOTOS // 2)))
    run(
        *("--init", folder / "model", "--self-critical", "--captions", tmp_path / "short.json"),
        *("--photos", folder, "--photo-passes", 20, "--learning-rate", 0.02, "-o", tmp_path / "m"),
    )
    assert captions(load_checkpoint(tmp_path / "m"), folder) == shorter


def test_pooling_every_patch_is_siglips_own_embedding(folder):
    vision, _ = load_vision(load_checkpoint(folder / "model").encoder_config)
    pixels = torch.randint(256, (2, 32, 32, 3), generator=torch.Generator().manual_seed(0))
    (patches,) = (network := Patches(vision))(pixels)
    coverage = torch.stack([torch.ones(16), (torch.arange(16) < 5).float()]).expand(2, -1, -1)
    whole, part = Pooling(vision)(patches, coverage).unbind(1)
    torch.testing.assert_close(whole, vision(network.normalise(pixels)).pooler_output)
    torch.testing.assert_close(part, vision.head(patches[:, :5]))


def test_nms_removes_a_duplicate_but_not_another_class_in_much_the_same_place():
    boxes = torch.tensor([[0, 0, 1, 0.6], [0, 0, 1, 0.58], [0, 0.1, 1, 0.7], [0, 0.8, 0.1, 0.9]])
    scores = torch.tensor([[0.9, 1e-4], [0.8, 1e-4], [1e-4, 0.7], [0.6, 1e-4]])
    boxes[2] = torch.tensor([0, 0.15, 1, 0.7])  # an IoU of 0.64 with the first
    found = best_objects(Predictions(scores.logit()[None], boxes[None], torch.empty(1, 2)), 4)
    assert found.class_scores[0].amax(1).tolist() == pytest.approx([0.9, 0.7, 0.6, 0], abs=1e-5)
    assert 0.58 < found.boxes[0, 0, 3] < 0.6


@pytest.mark.parametrize(
    ("caption", "word", "left"),
    [
        ("a dog playing with a red frisbee in a park", "frisbee", "a dog playing in a park"),
        ("a dog in a park with a frisbee in its mouth", "frisbee", "a dog in a park"),
        ("a dog catching a frisbee", "frisbee", "a dog"),
        (
            "a tennis player in a park holding a tennis racket",
            "racket",
            "a tennis player in a park",
        ),
        ("a dog sitting on top of a frisbee", "frisbee", "a dog sitting"),
        ("a dog in a park in the middle of a frisbee", "frisbee", "a dog in a park"),
        ("a red frisbee in a park", "frisbee", None),
    ],
)
def test_a_phrase_is_cut_out_whole(caption, word, left):
    nouns = {"dog", "frisbee", "park", "mouth", "tennis", "player", "racket", "top", "middle"}
    vocabulary = Vocabulary.with_specials(sorted({*caption.split()}))
    cutter = PhraseCutter(vocabulary, torch.tensor([w in nouns for w in vocabulary.words]))
    tokens = [vocabulary.words.index(w) for w in caption.split()]
    kept = cutter.without(tokens, caption.split().index(word))
    assert (kept and " ".join(vocabulary.words[token] for token in kept)) == left


def test_a_word_is_linked_to_the_class_that_it_alone_implies():
    vocabulary = Vocabulary.with_specials(["person", "frisbee", "disc", "park", "man"])
    shown = [["man disc park"], ["man"], ["park"], ["frisbee park"], ["man"]] * 30
    present = torch.tensor([[1, 1], [1, 0], [1, 0], [0, 1], [1, 0]] * 30).bool()
    present[2::10, 0], present[2::10, 1] = False, True
    tokens = CaptionTokens([images(*shown)], vocabulary)
    links = link_words(tokens, present, torch.tensor([5, 5, 5, 0, 1, 2, 3, 4]), [[3], [4]])
    assert links[3:, 0].tolist() == [0, 1, 1, 2, 0]


def test_the_reward_is_the_published_cider():
    references = [["a b c d e", "a b a b", "f g"], ["c d e f g h", "h"], ["a g g c"]]
    written = ["a b a b c", "c d e h", "g g"]
    vocabulary = Vocabulary.with_specials("abcdefgh")
    cider = Cider(CaptionTokens([images(*references)], vocabulary))
    tokens = CaptionTokens([images(*([text] for text in written))], vocabulary).tokens
    _, expected = PublishedCider().compute_score(
        {n: [f"{text} end" for text in texts] for n, texts in enumerate(references)},
        {n: [f"{text} end"] for n, text in enumerate(written)},
    )
    assert cider.scores(tokens[:, None], torch.arange(3))[:, 0].tolist() == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_bundle_gives_the_models_captions_keywords_and_confidence(precision, folder, tmp_path):
    arguments = [folder / "model", "-o", tmp_path / "bundle", "--precision", precision]
    ran = CliRunner().invoke(export.main, [*map(str, arguments), "--photos", str(folder)])
    assert ran.exit_code == 0, ran.stderr
    with gla.Captioner(tmp_path / "bundle") as captioner:
        apple, jay = captioner.caption([folder / "0.png", folder / "1.png"])
    assert (apple.text, jay.text) == CAPTIONS
    assert (apple.keywords[0], jay.keywords[0]) == ("apple", "blue jay")
    assert 0 < apple.confidence < 1


def test_self_critical_training_charges_for_the_unknown_word(folder, tmp_path):
    """Left out of the samples, it would take ever more of the probability."""
    saved(tmp_path / "same.json", coco(CAPTIONS * (PHOTOS // 2)))
    model = load_checkpoint(folder / "model")
    unknown = model.vocabulary.words.index("<unk>")
    model.decoder.output.bias.data[unknown] += 8
    save_checkpoint(model, tmp_path / "base")
    run(
        *("--init", tmp_path / "base", "--self-critical", "--captions", tmp_path / "same.json"),
        *("--photos", folder, "--photo-passes", 3, "-o", tmp_path / "m"),
    )
    bias = load_checkpoint(tmp_path / "m").decoder.output.bias
    assert bias[unknown] < model.decoder.output.bias[unknown]


def test_a_caption_that_is_cut_to_a_stub_is_not_taught_to_end_there(folder):
    """Otherwise beam search, which favours short captions, would say "an apple" of everything."""
    model = load_checkpoint(folder / "model")
    recipe = RegionsRecipe(None, model.load_encoder(), None, "cpu")
    recipe.corpus = read_corpus(Data(photos=(folder / "captions.json", folder)))
    long = "an apple on a table in a tree on a jay"
    tokens = CaptionTokens([[], [], images(["an apple on a jay"], [long])], model.vocabulary)
    unseen = torch.tensor([[word == "jay" for word in (*model.vocabulary.words, "")]] * 2)
    _, cut = recipe.word_examples(tokens, model.vocabulary)._truthful(torch.arange(2), unseen)
    said = [[model.vocabulary.words[t] for t in row[1:] if t >= 0] for row in cut.tolist()]
    assert said == [["an", "apple"], [*long.split()[:-3], "<end>"]]


@pytest.mark.slow
@pytest.mark.usefixtures("quick_meteor")
def test_the_papers_experiments_run_on_the_embeddings_alone(folder, tmp_path):
    scene, out = load_checkpoint(folder / "model").encoder_config.scene, tmp_path / "out"
    tests = []
    for name, second in (("same", CAPTIONS[1]), ("other", "a yak")):
        (tmp_path / name).mkdir()
        for number in range(2):
            Image.open(folder / f"{number}.png").save(tmp_path / name / f"{number}.png")
        listed = saved(
            tmp_path / f"{name}.json", {"0.png": [CAPTIONS[0]] * 3, "1.png": [second] * 3}
        )
        tests += "--test-captions", listed, "--test-photos", tmp_path / name
    words = saved(tmp_path / "words.json", {"apple": [], "jay": [], "yak": []})
    training = [
        *("--encoder", "siglip-regions", "--scene", scene, "--image-size", 32, "--scene-size", 32),
        *("--detector", folder / "moved.safetensors", "--captions", folder / "captions.json"),
        *("--photos", folder, "--hidden", 16, "--photo-passes", 20, "--batch-size", 12),
        *("--optimiser", "adamw", "--learning-rate", 0.02, "--device", "cpu"),
    ]
    arguments = ["paper", *training, *tests, "--object-words", words, "--seeds", 2, "-o", out]
    ran = CliRunner().invoke(bench.main, list(map(str, [*arguments, "--json", tmp_path / "r"])))
    assert ran.exit_code == 0, ran.stderr
    rows = [row for row in json.loads((tmp_path / "r").read_text())["rows"] if row["beam"] == 1]
    assert [len(row["seeds"]) for row in rows] == [2, 2, 2, 1, 1, 1, 1] * 2
    counted = [
        (r["scores"]["invents"], r["scores"]["misses"]) for r in rows if "Emb" in r["variant"]
    ]
    assert counted == [(0, 0)] * 3 + [(50, 50)] * 3

    first, second, full, joint = (
        load_checkpoint(out / name)
        for name in ("GloFeat", "GloFeat.seed1", "GloLocAttEmb+TwoDrop", "GLA+Head")
    )
    assert not torch.equal(first.decoder.output.weight, second.decoder.output.weight)
    head = load_file(folder / "moved.safetensors")
    assert all(torch.equal(full.encoder_tables[f"head.{n}"], w) for n, w in head.items())
    assert (joint.encoder_tables["head.box.weight"] - head["box.weight"]).abs().max() > 1e-4

    encoder = full.load_encoder()
    pixels = torch.tensor(load_pixels(folder / "0.png", 32).square)[None]
    with torch.no_grad():
        found, seen = encoder(pixels), encoder.regions_fp32.see(*encoder.patches(pixels))
    assert found.mask.tolist() == [[True] * 11]
    assert torch.cosine_similarity(found.features, seen.embeddings, dim=-1).min() > 1 - 1e-6

    run(*training, "--preset", "GLA", "-o", tmp_path / "alone")
    alone = load_checkpoint(tmp_path / "alone")
    assert torch.equal(alone.decoder.output.weight, full.decoder.output.weight)
    run(*training, "--noun-rows", 0, "-o", tmp_path / "no-preset")
    assert (
        load_checkpoint(tmp_path / "no-preset").decoder.config.feature_width
        == encoder.feature_width
    )
    arguments = [out / "GLA+Head", "-o", tmp_path / "bundle", "--photos", tmp_path / "same"]
    ran = CliRunner().invoke(export.main, list(map(str, arguments)))
    assert ran.exit_code == 0, ran.stderr
    with gla.Captioner(tmp_path / "bundle", "cpu") as captioner:
        caption = captioner.caption(folder / "1.png")
    assert (caption.text, caption.objects[0].label) == (captions(joint, folder)[1], "blue jay")
