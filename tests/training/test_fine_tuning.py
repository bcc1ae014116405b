import re

import pytest
import torch
from click.testing import CliRunner

from gla.cli.train import main
from gla.model.checkpoint import load_checkpoint
from gla.training import job
from gla.training.data import Data, read_corpus
from gla.training.feature_cache import cached_features
from gla.training.held_out import HeldOut
from gla.training.new_decoder import with_words
from tests.support.captions import save_photos
from tests.support.doc_pages import run_page
from tests.support.pictures import encoded, pictures
from tests.support.stored import ROOT


@pytest.fixture
def tune(checkpoint_folder, tmp_path):
    save_photos(tmp_path, 10)
    rows = [f"{i}.png;Mug {i};a zorb thing{i}" for i in range(10)]
    (tmp_path / "shop.csv").write_text("\r\n".join(["file;name;blurb", *rows]), "utf-8-sig")

    def tune(*more, init=checkpoint_folder):
        arguments = ["--init", init, "--captions", tmp_path / "shop.csv", "--photos", tmp_path]
        arguments += ["--caption-column", "blurb", "-o", tmp_path / "tuned", *more]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return tune


def test_the_best_pass_is_kept_and_shown(tune, checkpoint, encoder, tmp_path):
    report = tune("--hold-out", 0.2, "--learning-rate", 0.02, "--photo-passes", 30).stderr
    losses = [float(loss) for loss in re.findall(r"pass \d+: held-out loss (\S+)", report)]
    assert len(losses) == 30
    assert min(losses) < losses[-1]  # the held-out photos' own words get ever less likely
    assert (
        len(re.findall(r"yours:  a zorb thing\d\n  before: w\d.*\n  after:  a zorb", report)) == 2
    )

    tuned = load_checkpoint(tmp_path / "tuned")
    assert tuned.vocabulary.words[: len(checkpoint.vocabulary) + 2] == (
        *checkpoint.vocabulary.words,
        "a",
        "zorb",
    )
    assert len(tuned.vocabulary) == len(checkpoint.vocabulary) + 2 + 8  # none of the held-out
    data = Data(photos=(tmp_path / "shop.csv", tmp_path), caption_column="blurb", hold_out=0.2)
    photos = read_corpus(data).held_out
    held_out = HeldOut(photos, cached_features(encoder, photos.files, "cpu"), tuned)
    assert held_out.loss(tuned.decoder, "cpu") == pytest.approx(min(losses), abs=1e-3)


def test_new_words_keep_their_spelling_and_every_loss_is_counted(tune, tmp_path):
    rows = ["0.png;;my Zoomer X-200", "1.png;;my Zoomer X-200 " + "w1 " * 60, "2.png;;my rarity"]
    (tmp_path / "shop.csv").write_text("\n".join(["file;name;blurb", *rows]))
    report = tune("--new-words", 3, "--photo-passes", 1).stderr
    assert load_checkpoint(tmp_path / "tuned").vocabulary.words[-2:] == ("X-200", "Zoomer")
    assert "only the first 40 words are learnt: 1" in report
    assert "since the vocabulary is full: 1" in report


def test_old_words_keep_their_weights(checkpoint):
    wider = with_words(checkpoint, ["zorb"], None)
    for name, weight in checkpoint.decoder.state_dict().items():
        assert torch.equal(wider.decoder.state_dict()[name][: len(weight)], weight)
    assert wider.decoder.output.bias.shape == (len(checkpoint.vocabulary) + 1,)


def test_a_file_saved_into_the_output_meanwhile_is_kept(tune, tmp_path, monkeypatch):
    (tmp_path / "tuned").mkdir()
    monkeypatch.setattr(job, "fit", lambda *_: (tmp_path / "tuned/notes.txt").write_text("mine"))
    assert tune().exit_code == 0
    assert (tmp_path / "tuned/notes.txt").read_text() == "mine"
    assert "zorb" in load_checkpoint(tmp_path / "tuned").vocabulary.words
    assert "would overwrite an input" in tune("--force", init=tmp_path / "tuned").stderr


def test_another_programs_progress_file_is_left_alone(tune, tmp_path):
    (tmp_path / "tuned").mkdir()
    torch.save([1, 2], tmp_path / "tuned" / job.PROGRESS)
    assert "move the file away" in tune().stderr
    assert torch.load(tmp_path / "tuned" / job.PROGRESS) == [1, 2]


@pytest.mark.slow
def test_the_docs_walk_through_runs_as_written(checkpoint_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gla.cli.train.checkpoint_folder", {"default": checkpoint_folder}.get)
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(pictures(2), 1):
        (tmp_path / f"photos/000{number}.jpg").write_bytes(encoded(pixels, "JPEG"))
    _, (trained, _, captioned) = run_page(ROOT / "docs/training.md", tmp_path)
    assert "join the vocabulary: a, zorb," in trained.stderr
    assert len(captioned.stdout.splitlines()) == 2
