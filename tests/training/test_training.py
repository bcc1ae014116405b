import gzip
import json
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

from gla import GlaError
from gla.cli.train import main
from gla.core.search import SearchOptions
from gla.core.words import split_words
from gla.datasets import read_captions
from gla.datasets.coco import Box, read_instances
from gla.model.beam_search import beam_search
from gla.model.checkpoint import WEIGHTS, load_checkpoint
from gla.training import feature_cache, loop, trainer
from gla.training.caption_tokens import Batch
from gla.training.data import Data
from gla.training.feature_cache import PhotoFeatures, cached_features, feature_folder
from gla.training.job import PROGRESS, Job
from gla.training.layouts import Layouts, find_lookalikes
from gla.training.loop import Schedule
from gla.training.loss import caption_loss
from gla.training.recipe import NewModel
from tests.support.captions import coco, save_photos
from tests.support.pictures import encoded, pictures
from tests.support.tiny import make_decoder, make_features

CAPTIONS = ["a red bus", "two cats sleep here", "the dog runs"]


def boxes_of(names):
    return coco(names) | {
        "categories": [{"id": 70 + i, "name": name} for i, name in enumerate(names)],
        "annotations": [
            {"image_id": i, "category_id": 70 + i, "bbox": [20, 10, 160, 80]}
            for i in range(len(names))
        ],
    }


@pytest.fixture
def data(tmp_path):
    save_photos(tmp_path, 3)
    (tmp_path / "captions.json").write_text(json.dumps(coco(CAPTIONS)))
    (tmp_path / "layouts.json.gz").write_bytes(
        gzip.compress(json.dumps(coco(["hot tea", "wet dog"])).encode())
    )
    (tmp_path / "boxes.json").write_text(json.dumps(boxes_of(["cup", "dog"])))
    return Data(
        photos=(tmp_path / "captions.json", tmp_path),
        layouts=(tmp_path / "layouts.json.gz", tmp_path / "boxes.json"),
    )


@pytest.fixture
def run(data, checkpoint, tmp_path):
    def run(name, passes=8, seed=0, data=data):
        schedule = Schedule(
            photo_passes=passes,
            layout_passes=passes,
            batch_size=8,
            learning_rate=2e-2,
            dropout=0.1,
            seed=seed,
        )
        new = NewModel(checkpoint.encoder_config, 100, 24)
        Job(data=data, schedule=schedule, output=tmp_path / name, device="cpu").train(new)
        return tmp_path / name

    return run


def texts(folder, features, mask):
    model = load_checkpoint(folder)
    beams = beam_search(model.decoder, model.vocabulary, features.float(), mask, SearchOptions())
    return [" ".join(model.vocabulary.words[token] for token in beam[0].tokens) for beam in beams]


def test_a_model_learns_to_caption_its_photos(run, data, encoder, tmp_path):
    photos = cached_features(encoder, [tmp_path / f"{i}.png" for i in range(3)], "cpu")
    assert texts(run("model", passes=400, data=replace(data, layouts=None)), *photos) == CAPTIONS


def test_a_model_learns_from_boxes_with_no_photo(run, data, encoder):
    folder = run("model", passes=400, data=replace(data, photos=None))
    boxes = read_instances(data.layouts[1], encoder.label_names).boxes
    torch.manual_seed(1)
    features, mask = Layouts(list(boxes.values()), encoder).sample(torch.arange(2))
    assert texts(folder, features, mask) == ["hot tea", "wet dog"]


def test_a_killed_run_resumes_to_the_same_weights(run, monkeypatch, tmp_path):
    unbroken = (run("unbroken") / WEIGHTS).read_bytes()
    assert (run("reseeded", seed=1) / WEIGHTS).read_bytes() != unbroken
    steps = []

    def dying(*arguments):
        steps.append(None)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return caption_loss(*arguments)

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(trainer, "caption_loss", dying)
    with pytest.raises(KeyboardInterrupt):
        run("killed")
    with pytest.raises(GlaError, match="other data or options"):
        run("killed", passes=9)
    assert (run("killed") / WEIGHTS).read_bytes() == unbroken
    assert len(steps) == 5 + 1  # only the step that died ran twice
    assert not (tmp_path / "killed" / PROGRESS).exists()


@pytest.mark.parametrize("variant", [{}, {"attends_to": "local", "image_in_candidate": False}])
def test_the_loss_is_the_references_cross_entropy(variant):
    decoder, _ = make_decoder(**variant)
    features, mask = map(torch.tensor, make_features(0, 3))
    tokens = torch.tensor([[0, 7, 8, 7, 1], [0, 9, 1, -1, -1], [0, 7, 1, -1, -1]])
    log_probabilities, _ = decoder(features, mask, tokens[:, :-1].clamp(min=0))
    expected = torch.nn.functional.nll_loss(log_probabilities.mT, tokens[:, 1:], ignore_index=-1)
    torch.testing.assert_close(caption_loss(decoder, Batch(features, mask, tokens), 0, 0), expected)


def test_the_cache_computes_only_what_is_new_changed_or_damaged(data, encoder, tmp_path):
    files, computed = [tmp_path / f"{i}.png" for i in range(3)], []
    encoder.register_forward_pre_hook(lambda _, inputs: computed.append(len(inputs[0])))
    cached_features(encoder, files[:2], "cpu")
    first = cached_features(encoder, files, "cpu")
    assert torch.equal(cached_features(encoder, files, "cpu").features, first.features)
    next(feature_folder(encoder).iterdir()).write_bytes(b"torn")
    cached_features(encoder, files, "cpu")
    files[0].write_bytes(encoded(pictures(4)[3]))
    assert not torch.equal(cached_features(encoder, files, "cpu").features[0], first.features[0])
    assert computed == [2, 1, 1, 1]


def test_the_cache_is_keyed_by_encoder_weights_and_preprocessing(encoder, monkeypatch):
    folders = [feature_folder(encoder)]
    encoder.config = replace(encoder.config, image_size=64)
    folders.append(feature_folder(encoder))
    next(encoder.parameters()).data += 1
    folders.append(feature_folder(encoder))
    monkeypatch.setattr(feature_cache, "PREPROCESSING", "other")
    assert len({*folders, feature_folder(encoder)}) == 4


def test_layout_rows_have_the_encoders_form_and_borrow_only_their_own_class(encoder):
    torch.manual_seed(0)
    width, corners = encoder.feature_width - encoder.layout_width, (0.1, 0.1, 0.9, 0.9)
    layouts = Layouts([[Box(3, corners)], [Box(1, corners)]], encoder)
    features, mask = layouts.sample(torch.arange(2))
    assert features[:, 1, width:-6].argmax(-1).tolist() == [3, 1]
    assert features[0, 1, -6:].tolist() == pytest.approx([0.5, 0.5, 0.8, 0.8, 0.64, 0.8], abs=0.15)
    assert not features[..., :width].any()

    lent = torch.zeros_like(features)
    lent[:, 0, :width], lent[:, 4, :width], lent[:, 4, width + 3] = 1, 2, 1
    borrowed = layouts.borrow_appearance(features, PhotoFeatures(lent, torch.ones_like(mask)))
    assert borrowed[:, :2, 0].tolist() == [[1, 2], [1, 0]]


def test_lookalikes_share_the_rare_words():
    layouts = torch.tensor([[5.0, 1, 0], [5, 0, 1]]).to_sparse()
    photos = torch.tensor([[9.0, 0, 0], [1, 0, 1], [0, 1, 0]]).to_sparse()
    assert find_lookalikes(layouts, photos)[:, 0].tolist() == [2, 1]


def test_words_in_any_script_lose_only_their_punctuation():
    assert split_words("A dog\u2019s 'Cafe\u0301',\r\n2 हिन्दी!") == [
        "a",
        "dog's",
        "café",
        "2",
        "हिन्दी",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_captions_saved_on_windows_read_the_same(tmp_path, encoding):
    text = json.dumps(coco(["un café"]), indent=1, ensure_ascii=False)
    (tmp_path / "c.json").write_text(text, encoding, newline="\r\n")
    assert read_captions(tmp_path / "c.json")[0].captions == [["un", "café"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [],\n}', "line 2"),
        ("[]", "there is no caption"),
        (json.dumps(boxes_of(["cup"])), "'caption' is missing"),
        (json.dumps(coco(["a"]) | {"images": []}), "image 0, which 'images' lacks"),
        (json.dumps(coco(["..."])), "no caption"),
    ],
)
def test_a_bad_caption_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(GlaError, match=message):
        read_captions(tmp_path / "c.json")


def test_the_command_trains_on_from_a_checkpoint(data, checkpoint_folder, checkpoint, tmp_path):
    arguments = ["--captions", data.photos[0], "--photos", tmp_path, "--init", checkpoint_folder]
    arguments = list(map(str, [*arguments, "-o", tmp_path / "out", "--half", "--new-words", 0]))
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (0, "")
    assert "loss" in result.stderr
    trained = load_checkpoint(tmp_path / "out")
    assert trained.vocabulary == checkpoint.vocabulary
    assert trained.decoder.output.bias[2] > checkpoint.decoder.output.bias[2]  # all words are <unk>
    assert "pass --force" in CliRunner().invoke(main, arguments).stderr
    (tmp_path / "1.png").unlink()
    assert "1.png: No such file" in CliRunner().invoke(main, [*arguments, "--force"]).stderr
