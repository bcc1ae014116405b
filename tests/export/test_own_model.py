"""Models from elsewhere, all the way to captions. tests/importing covers reading them."""

import json
import sys
from dataclasses import replace

import onnx
import pytest
import torch

import gla
from gla.bundle.reader import open_bundle
from gla.core.artifacts import Artifact
from gla.export import export
from gla.export.half import to_half
from gla.importing import sources
from gla.runtime.tensorrt.builder import build_engine
from gla.runtime.tensorrt.library import TensorRt
from tests.support.doc_pages import run_command, run_page
from tests.support.own_models import prefixed, seeded_stripes
from tests.support.pictures import encoded, picture
from tests.support.stored import ROOT, TINY, run_python
from tests.support.tiny import make_decoder

PAGE = ROOT / "docs" / "own-model.md"
GRID_ENCODER = """
from mine import Quarters


class Grid(Quarters):
    def forward(self, pixels):
        return self.cnn(pixels.permute(0, 3, 1, 2) / 127.5 - 1)  # [B, 24, 2, 2]
"""
STORED = json.loads((TINY / "captions.json").read_text())
TINY_ENCODER = (
    *("--detector", TINY / "detector", "--scene", TINY / "scene"),
    *("--image-size", 48, "--scene-size", 32),
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the photos of the stored captions."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for seed in range(len(STORED)):
        (tmp_path / "photos" / f"{seed}.png").write_bytes(encoded(picture(seed, (48, 48))))
    return tmp_path


def gla_export(*arguments):
    return run_command("gla-export", *arguments, "-o", "bundle", "--photos", "photos")


def test_a_state_dict_exports_only_under_the_right_map(graphs, checkpoint, folder):
    tensors = {n.replace("lstm", "rnn"): t for n, t in checkpoint.decoder.state_dict().items()}
    torch.save({"model": prefixed("module.", tensors), "epoch": 3}, "model.pth")
    words = ["^", "$", "?", *checkpoint.vocabulary.words[3:]]
    (folder / "words.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    expected = {
        f"{i}.png": {"caption": c["text"], "score": c["score"]} for i, c in enumerate(STORED)
    }
    (folder / "expected.json").write_text(json.dumps(expected))

    def run(name_map):
        (folder / "map.json").write_text(json.dumps({"rnn1": "lstm1", "rnn2": "lstm2"} | name_map))
        return gla_export(
            *("model.pth", "--vocabulary", "words.json", "--name-map", "map.json", *TINY_ENCODER),
            *("--start-token", "^", "--end-token", 1, "--ban", "?", "--expect", "expected.json"),
            *("--expect-beam", 3, "--mean", "[0.485, 0.456, 0.406]"),
        )

    wrong = run({"rnn1.weight_hh": "lstm2.weight_hh", "rnn2.weight_hh": "lstm1.weight_hh"})
    assert (wrong.exit_code, wrong.stdout) == (1, "")
    assert "lstm1.weight_hh and lstm2.weight_hh exchanged" in wrong.stderr.splitlines()[-1]
    assert not list(folder.glob("*bundle*"))

    verdict = run({}).stdout
    assert "gives all 6 captions and 6 scores at beam 3" in verdict
    assert "unchecked" not in verdict
    with gla.Captioner("bundle", "cpu") as captioner:
        found = captioner.caption([f"photos/{name}" for name in expected])
    assert [caption.text for caption in found] == [caption["text"] for caption in STORED]


def test_one_token_may_both_start_and_end(graphs, checkpoint, encoder, folder):
    options = {"encoder": encoder, "vocabulary": checkpoint.vocabulary, "photos": "photos"}
    bundle = open_bundle(export(checkpoint.decoder, "bundle", start_token="<end>", **options))
    assert (bundle.vocabulary.start, bundle.vocabulary.end) == (1, 1)
    assert bundle.manifest.parity[0]["same_captions"] == len(STORED)
    inspected = run_command("gla-export", "--inspect", "bundle").stdout
    assert "the import itself is unchecked" in inspected
    assert "the sample chelsea: 'w" in inspected


def test_photos_that_are_also_expected_bring_no_advice_to_give_more(
    graphs, checkpoint, encoder, folder
):
    for seed in range(len(STORED), 8):
        (folder / "photos" / f"{seed}.png").write_bytes(encoded(picture(seed, (48, 48))))
    expected = {f"photos/{i}.png": caption["text"] for i, caption in enumerate(STORED)}
    options = {"encoder": encoder, "vocabulary": checkpoint.vocabulary, "photos": "photos"}
    bundle = export(checkpoint.decoder, "bundle", precision="int8", expect=expected, **options)
    assert open_bundle(bundle).manifest.parity[0]["warnings"] == []


def test_an_untrained_model_says_so_and_keeps_its_search_defaults(
    graphs, checkpoint, folder, monkeypatch
):
    defaults = {"no_repeat_ngram_size": 3}
    stand_in = {"vgg16-frcnn": replace(checkpoint, untrained=True, search_defaults=defaults)}
    monkeypatch.setattr(sources, "untrained_checkpoint", stand_in.get)
    assert "this model is untrained" in gla_export("untrained:vgg16-frcnn").stderr
    manifest = open_bundle("bundle").manifest
    assert (manifest.untrained, manifest.search_defaults) == (True, defaults)
    assert "captions mean nothing" in run_command("gla-export", "--inspect", "bundle").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.pt"], 1, "no such file or folder"),
        (["model.pt"], 2, "give --vocabulary"),
        (["untrained:resnet"], 1, "only for vgg16-frcnn"),
        ([TINY / "checkpoint", "--context-first"], 2, "go with a state dict"),
        (["model.pt", "--expect-beam", 1], 2, "captions of --expect"),
        (["model.pt", "--mean", "grey"], 2, "not numbers"),
        (
            ["model.pt", "--vocabulary", TINY / "checkpoint" / "vocabulary.json", *TINY_ENCODER],
            1,
            "detr-dinov2 are 59 wide, but the decoder takes 8; --encoder",
        ),
    ],
)
def test_wrong_use_is_named(folder, arguments, status, message):
    torch.save(make_decoder(feature_width=8)[0].state_dict(), "model.pt")
    result = gla_export(*arguments)
    assert result.exit_code == status
    assert message in result.stderr.splitlines()[-1]


def test_the_package_and_the_commands_help_load_without_torch():
    run_python("import sys, gla.export, gla.cli.export; sys.exit('torch' in sys.modules)")


def fixes_the_batch(found):
    return found | {"boxes": torch.zeros(len(found["mask"]), 4, 4)}


def branches(found):
    return found if found["scores"].sum() > 0 else None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (fixes_the_batch, r"x\.shape\[0\] for len"),
        (branches, r"at line \d+ of .*test_own_model.py: .*no branch"),
    ],
)
def test_an_encoder_that_cannot_be_traced_is_told_why(folder, capsys, change, message):
    decoder, vocabulary = make_decoder()
    with pytest.raises(gla.CheckpointError, match=message):
        export(decoder, "bundle", encoder=seeded_stripes(change), vocabulary=vocabulary)
    assert "def forward" not in capsys.readouterr().err


def vector(found):
    return found["features"][:, 0]


def grid(found):
    return found["features"][:, 1:].mT.unflatten(2, (2, 2))


@pytest.mark.parametrize(
    ("change", "precision"),
    [(vector, "fp16"), pytest.param(grid, "int8", marks=pytest.mark.slow)],
)
def test_an_encoder_with_no_objects_exports(folder, change, precision):
    decoder, vocabulary = make_decoder()
    decoder.lstm2.weight_ih.data /= 2  # or these large features make it too chaotic for int8
    options = {"vocabulary": vocabulary, "photos": "photos", "precision": precision}
    export(decoder, "bundle", encoder=seeded_stripes(change), **options)
    with gla.Captioner("bundle", "cpu") as captioner:
        caption = captioner.caption("photos/0.png")
    graph = folder / "bundle" / open_bundle("bundle").manifest.gpu_encoder
    readers = [node.op_type for node in onnx.load(graph).graph.node if "pixels" in node.input]
    assert set(readers) - {"Shape"} == {"Cast"}
    assert caption.objects == ()
    assert caption.attention.tolist() == [[pytest.approx(1, abs=1e-5)]] * len(caption.tokens)


def test_an_input_is_never_replaced(folder):
    (folder / "bundle").mkdir()
    (words := folder / "bundle" / "vocabulary.json").write_text("[]")
    result = gla_export("model.pt", "--vocabulary", words, "--force")
    assert "would overwrite an input" in result.stderr
    assert words.read_text() == "[]"


@pytest.mark.slow
def test_the_docs_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names, (exported, captioned, timed) = run_page(PAGE, tmp_path)
    (tmp_path / "grid.py").write_text(GRID_ENCODER)
    options = {"vocabulary": "words.txt", "name_map": "names.json", "photos": "photos"}
    export("model.ckpt", "grid", encoder="grid.py:Grid", **options)
    from_grid = run_command("gla-caption", "photos/chelsea.png", "--bundle", "grid")
    del sys.modules["mine"]
    lessons = names["lessons"]
    assert from_grid.stdout.strip().endswith(lessons["chelsea"])
    assert "gives all 4 captions and 4 scores" in exported.stdout
    assert captioned.stdout.splitlines() == [f"photos/{n}.png\t{c}" for n, c in lessons.items()]
    assert "not run" not in timed.stderr
    report = (tmp_path / "speed.html").read_text()
    assert all(engine in report for engine in ("torch-eager", "onnxruntime", "openvino"))
    assert names["again"].text == lessons["chelsea"]
    assert {found.label for found in names["caption"].objects} == {"dark"}

    # Its encoders transpose uint8, which TensorRT would reject as written. One has empty outputs.
    tensorrt = TensorRt(pytest.importorskip("tensorrt_rtx"))
    graph = tmp_path / "bundle" / "encoder.onnx"
    onnx.save(to_half(onnx.load(graph), graph.name), half := tmp_path / "half.onnx")
    for path in (graph, half, tmp_path / "grid" / "encoder.onnx"):
        assert build_engine(tensorrt, path, 8, Artifact("timing cache", "test", {}))
