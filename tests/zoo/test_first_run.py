"""Building a shipped model's bundle: the real code on a tiny model, with a stand-in hub."""

import errno
import json
import os
import shutil
import tempfile
from unittest.mock import Mock

import huggingface_hub.constants
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

import gla
from gla.bundle.reader import open_bundle
from gla.cli.fetch import main as fetch
from gla.core.files import cache_folder
from gla.core.shipped import DEFAULT_MODEL
from gla.errors import NotEnoughMemoryError
from gla.export.int8.calibration import Calibration
from gla.export.precision import float_graphs, write_rounded
from gla.zoo import building
from gla.zoo.bundles import shipped_bundle
from gla.zoo.recipe import CALIBRATION, Recipe
from tests.support.pictures import encoded, picture, pictures
from tests.support.stored import BUNDLE, TINY, finish, run_python, start_python
from tests.test_installing import WITHOUT
from tests.zoo.conftest import REVISION

COMMAND = WITHOUT.format("torch transformers onnxscript onnx_ir skimage") + (
    "import pathlib, gla.core.shipped\n"
    "gla.core.shipped._MODELS = pathlib.Path(sys.argv.pop(1))\n"
    "from gla.cli.caption import main; main()"
)


def build():
    return shipped_bundle("default", "fp32")


def built():
    return list(cache_folder().glob("bundles/*/"))


@pytest.fixture
def needed(models):
    return [wanted.size for wanted in Recipe.read(models / DEFAULT_MODEL).downloads]


def test_the_filled_graphs_are_the_traced_ones(hub, models):
    model = models / DEFAULT_MODEL
    for name, graph in building.filled_graphs(model, Recipe.read(model)).items():
        assert graph == onnx.load(BUNDLE / name)


def test_weights_that_wait_on_disk_give_the_same_int8_graphs(hub, models, tmp_path):
    model, written = models / DEFAULT_MODEL, []
    calibration = Calibration.from_bytes((model / CALIBRATION).read_bytes())
    with tempfile.TemporaryFile() as file:
        for scratch in (None, file):
            graphs = building.filled_graphs(model, Recipe.read(model), scratch)
            (folder := tmp_path / str(len(written))).mkdir()
            write_rounded(folder, float_graphs(graphs, "int8"), "int8", calibration, for_gpu=True)
            written.append({path.name: path.read_bytes() for path in folder.iterdir()})
        assert file.tell() > 0
    assert written[0] == written[1]


def test_the_bundle_captions_as_the_exported_one(hub):
    expected = json.loads((TINY / "captions.json").read_text())
    found = gla.Captioner(device="cpu", precision="fp32").caption(pictures(6, size=(48, 48)))
    assert [c.text for c in found] == [e["text"] for e in expected]
    assert [c.score for c in found] == pytest.approx([e["score"] for e in expected], abs=1e-3)
    exported = load_file(BUNDLE / "decoder.safetensors")
    for name, weight in open_bundle(build()).read_weights().items():
        np.testing.assert_allclose(weight, exported[name], atol=1e-6)


def test_only_the_tensors_in_use_are_downloaded_and_only_once(hub, needed):
    for precision in ("fp32", "fp16", "int8", "fp32"):
        assert open_bundle(shipped_bundle("default", precision)).manifest.precision == precision
    assert hub.sent == needed
    assert sum(needed) < sum(map(len, hub.files.values())) - 400_000


def test_of_two_first_runs_without_torch_one_builds_and_the_other_waits(hub, models, needed):
    (photo := models / "photo.png").write_bytes(encoded(picture(0)))
    hub.may_answer.clear()
    runs = []
    for sign in ("building the model", "waiting for another process"):
        runs.append(start_python(COMMAND, models, photo, "--device", "cpu"))
        assert sign in runs[-1].stderr.readline()
    hub.may_answer.set()
    (first, _), (second, notices) = map(finish, runs)
    assert first == second
    assert first.startswith(f"{photo}\tw")
    assert "building the model" not in notices
    assert "int8" in notices
    assert hub.sent == needed

    hub.stop()  # a warm start needs neither the network nor what builds a bundle
    code = WITHOUT.format("onnx huggingface_hub filelock") + COMMAND
    assert run_python(code, models, photo, "--device", "cpu")[0] == first


def test_a_run_that_was_killed_leaves_nothing_in_the_way(hub, models):
    hub.may_answer.clear()
    run = start_python(COMMAND, models, "photo.png", "--device", "cpu")
    assert "building" in run.stderr.readline()
    assert "downloading" in run.stderr.readline()
    run.kill()
    finish(run, -9)
    hub.may_answer.set()
    assert [shipped_bundle("default", "int8")] == built()


@pytest.mark.parametrize("why", ["unreachable", "offline"])
def test_no_network_is_one_line_with_the_remedy(hub, monkeypatch, why):
    if why == "offline":
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    else:
        hub.stop()
    with pytest.raises(gla.GlaError, match=r"^cannot download .*tiny/detector.*gla-fetch.*DIR$"):
        build()
    assert (built(), hub.sent) == ([], [])


def test_a_cut_connection_is_continued_at_once(hub, needed):
    hub.cut_after = 5000
    open_bundle(build())
    assert sum(hub.sent) == sum(needed)


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("time.sleep", (seconds := []).append)
    return seconds


def test_a_busy_hub_is_asked_again_after_the_time_that_it_names(hub, needed, waits):
    hub.refusals = [429, 408, 500, 522]
    open_bundle(build())
    assert (hub.sent, len(waits)) == (needed, 4)
    assert waits[0] >= 30


def test_a_failed_download_is_continued_by_the_next_run(hub, needed, waits):
    hub.cut_after, hub.answers_left = 5000, 1
    with pytest.raises(gla.GlaError, match=r"503.*run again to continue"):
        build()
    hub.cut_after, hub.answers_left = None, 2
    open_bundle(build())
    assert hub.sent == [5000, needed[0] - 5000, needed[1]]


def test_a_server_that_ignores_ranges_serves_too(hub):
    hub.honours_ranges, hub.cut_after = False, 20_000
    with pytest.raises(gla.GlaError, match="cannot download"):  # and does not try for ever
        build()
    hub.cut_after = None
    open_bundle(build())


def test_other_weights_are_refused_and_not_kept(hub):
    right = hub.files
    hub.files = {path: data[::-1] for path, data in right.items()}
    with pytest.raises(gla.GlaError, match="tiny/detector has the wrong SHA-256 checksum"):
        build()
    assert list(cache_folder().glob("weights/*")) == []
    hub.files = right
    open_bundle(build())


@pytest.mark.parametrize("suffix", ["", ".partial"])
def test_a_damaged_download_is_fetched_again(hub, suffix):
    shutil.rmtree(build())
    for path in list(cache_folder().glob("weights/*")):
        path.rename(path.with_suffix(suffix)).write_bytes(b"<html>sign in</html>")
    open_bundle(build())


def test_the_hub_clients_own_cache_is_used_where_it_is_intact(hub, tiny_networks, tmp_path, needed):
    for name, path in tiny_networks.items():
        folder = tmp_path / "hf/hub" / f"models--{name.replace('/', '--')}/snapshots/{REVISION}"
        folder.mkdir(parents=True)
        (folder / path.name).write_bytes(
            path.read_bytes()[: 20_000 if "detector" in name else None]
        )
    open_bundle(build())
    assert hub.sent == needed[:1]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("fault", ["scene", "words"])
def test_a_bundle_that_misses_the_reference_is_not_kept(hub, monkeypatch, precision, fault):
    def spoiled(step):
        def run(*arguments, **options):
            result = step(*arguments, **options)
            if fault == "words":
                return result | {"from_layer2": result["from_layer2"][::-1].copy()}
            return np.roll(result, 4096)

        return run

    step = {"scene": "fetch", "words": "fold_state"}[fault]
    monkeypatch.setattr(building, step, spoiled(getattr(building, step)))
    with pytest.raises(gla.ParityError, match=f"{fault} off by"):
        shipped_bundle("default", precision)
    assert built() == []


def test_a_checkpoint_that_is_not_the_recipes_is_refused(hub, models):
    (models / DEFAULT_MODEL / "checkpoint" / "vocabulary.json").write_text("{}")
    with pytest.raises(gla.GlaError, match=r"vocabulary\.json is not the file that shipped"):
        build()


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GLA_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(gla.GlaError, match="set GLA_CACHE_DIR"):
        gla.Captioner(device="cpu")


def test_no_home_folder_names_the_remedy(monkeypatch):
    def no_entry(uid):
        raise KeyError(uid)

    for variable in ("HOME", "XDG_CACHE_HOME", "GLA_CACHE_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", no_entry)
    with pytest.raises(gla.GlaError, match=r"set GLA_CACHE_DIR.*name a bundle"):
        gla.Captioner(device="cpu")


def test_a_damaged_cached_bundle_says_how_to_get_a_new_one(hub):
    (build() / "encoder.onnx").unlink()
    with pytest.raises(gla.BundleError, match=rf"encoder\.onnx.*delete .*{DEFAULT_MODEL}-fp32"):
        gla.Captioner(device="cpu", precision="fp32")


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    "failure",
    [
        MemoryError(),
        OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)),
        RuntimeError("Exception during initialization: std::bad_alloc"),
    ],
)
def test_a_lack_of_memory_is_not_taken_for_damage(hub, monkeypatch, is_cached, failure):
    if is_cached:
        build()
    monkeypatch.setattr("onnxruntime.InferenceSession", Mock(side_effect=failure))
    with pytest.raises(NotEnoughMemoryError, match=r"^there is not enough memory; allow[^/]*$"):
        gla.Captioner(device="cpu", precision="fp32")


def test_a_command_says_in_one_line_that_memory_ran_out(monkeypatch):
    monkeypatch.setattr("gla.cli.fetch.model_bundle", Mock(side_effect=MemoryError))
    result = CliRunner().invoke(fetch, catch_exceptions=False)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "not enough memory" in result.stderr
