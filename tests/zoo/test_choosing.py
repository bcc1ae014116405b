"""Which model runs, and in which precision."""

import multiprocessing
import pickle
import shutil
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

import gla
from gla.bundle.reader import open_bundle
from gla.cli.fetch import main as fetch
from gla.core.files import cache_folder
from gla.core.shipped import DEFAULT_MODEL, MODEL_NAMES, checkpoint_folder, shipped_checkpoint
from gla.runtime.settings import Settings
from gla.zoo import choosing
from gla.zoo.choosing import FORMER_DEFAULT, bundle_of_earlier_job, choose_bundle
from tests.support.pictures import picture, pictures
from tests.support.stored import BUNDLE
from tests.support.swapping import swap, twins

CPU = Settings("cpu")


@pytest.fixture
def asked_for(monkeypatch):
    """A shipped model's bundle is what was asked for, and nothing is built."""
    monkeypatch.setattr(
        choosing, "shipped_bundle", lambda model, precision, for_gpu: (model, precision, for_gpu)
    )


@pytest.mark.parametrize(
    ("device", "has_gpu", "precision", "for_cluster", "expected"),
    [
        ("auto", False, None, False, ("int8", False)),
        ("auto", True, None, False, ("fp16", True)),
        ("auto", True, "int8", False, ("int8", True)),
        ("cpu", True, None, False, ("int8", False)),
        ("cpu", False, "fp16", False, ("fp16", False)),
        ("auto", False, None, True, ("int8", True)),
        ("cuda", False, None, True, ("fp16", True)),
        ("cpu", False, None, True, ("int8", False)),
    ],
)
def test_the_device_decides_the_precision(
    asked_for, monkeypatch, device, has_gpu, precision, for_cluster, expected
):
    monkeypatch.setattr(choosing, "_has_gpu", lambda _: has_gpu)
    chosen = choose_bundle(None, None, precision, Settings(device), for_cluster=for_cluster)
    assert chosen == (DEFAULT_MODEL, *expected)


def test_a_busy_gpu_gets_the_cpus_bundle(asked_for, monkeypatch):
    monkeypatch.setattr(choosing, "Gpu", Mock(side_effect=gla.GlaError("cannot be started")))
    assert choose_bundle(None, None, None, Settings()) == (DEFAULT_MODEL, "int8", False)


@pytest.mark.parametrize(
    ("precision", "on_gpu", "expected"),
    [
        (None, "stages", (("fp16", True), "stages")),
        (None, None, (("int8", False), "cpu")),  # as when TensorRT fails
        ("fp16", None, (("fp16", True), "auto")),
    ],
)
def test_after_the_gpu_fails_the_cpu_gets_its_own_bundle(
    asked_for, monkeypatch, precision, on_gpu, expected
):
    monkeypatch.setattr(choosing, "Gpu", Mock())
    monkeypatch.setattr(choosing, "start_opening", lambda asked: asked[1:])
    monkeypatch.setattr(choosing, "open_gpu_stages", Mock(return_value=on_gpu))
    monkeypatch.setattr(choosing, "open_stages", lambda _, settings: settings.device)
    assert choosing.open_chosen(None, None, precision, Settings()) == expected


def test_a_bundle_or_a_model_comes_before_the_environment(asked_for, monkeypatch, tmp_path):
    monkeypatch.setenv("GLA_BUNDLE", str(BUNDLE))
    assert choose_bundle(None, None, None, CPU) == choose_bundle(None, None, "fp32", CPU) == BUNDLE
    assert choose_bundle(tmp_path, None, None, CPU) == tmp_path
    assert choose_bundle(None, "coco-small", None, CPU)[0] == "coco-small"
    monkeypatch.setenv("GLA_BUNDLE", "")
    assert choose_bundle(None, None, None, CPU)[0] == DEFAULT_MODEL
    monkeypatch.setenv("GLA_BUNDLE", str(tmp_path / "absent"))
    with pytest.raises(gla.BundleError, match=r"GLA_BUNDLE is .*absent"):
        choose_bundle(None, None, None, CPU)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "huge"}, "one of default, coco-small"),
        ({"model": "../coco-small"}, "one of default, coco-small"),
        ({"precision": "int4"}, "one of fp32, fp16, int8"),
        ({"bundle": BUNDLE, "model": "default"}, "not both"),
        ({"bundle": BUNDLE, "precision": "int8"}, "is in fp32, not int8"),
    ],
)
def test_a_choice_that_cannot_be_honoured_is_refused_before_any_work(arguments, message):
    with pytest.raises(gla.OptionError, match=message):
        gla.Captioner(device="cpu", **arguments)
    assert not cache_folder().exists()


def test_a_name_is_a_checkpoint_unless_the_user_has_one_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("default", *MODEL_NAMES):
        (tmp_path / name).mkdir()  # such as the output of gla-export NAME -o NAME
        assert checkpoint_folder(name) == shipped_checkpoint(name)
        (tmp_path / name / "config.json").touch()
        assert (checkpoint_folder(name) == shipped_checkpoint(name)) == (name == "default")


def test_a_job_finds_the_bundle_that_it_began_with(hub):
    fingerprint = "d5f3dd76f68a2ff3"  # as the first release computed it
    assert bundle_of_earlier_job(fingerprint) is None
    (cache_folder() / "bundles" / "damaged").mkdir(parents=True)
    earlier = shutil.copytree(BUNDLE, cache_folder() / "bundles" / "default-0123456789abcdef")
    assert bundle_of_earlier_job(fingerprint) == earlier
    assert bundle_of_earlier_job(FORMER_DEFAULT.fingerprint).name.startswith("coco-small-fp32-")


def test_fetch_prepares_this_machine_or_another(hub, tmp_path, monkeypatch):
    def run(*arguments):
        return CliRunner().invoke(fetch, list(map(str, arguments)), catch_exceptions=False)

    cached = run("--device", "cpu").stdout.strip()
    hub.stop()
    assert "only on a CPU" in run("--device", "cpu", "-o", tmp_path).stderr
    assert str(choose_bundle(None, None, None, CPU)) == cached
    assert open_bundle(cached).manifest.gpu_encoder == "encoder.onnx"

    copy = ["coco-small", "--device", "cuda", "--precision", "int8", "-o", tmp_path / "copy"]
    assert [run(*copy, *more).exit_code for more in ([], [], ["--force"])] == [0, 1, 0]
    assert open_bundle(tmp_path / "copy").manifest.gpu_encoder == "encoder_tensorrt.onnx"
    shutil.rmtree(cache_folder())
    monkeypatch.setenv("GLA_BUNDLE", str(tmp_path / "copy"))
    assert gla.Captioner(device="cpu").caption(picture(0)).text


def test_a_captioner_travels_to_a_process_pool():
    captioner, photos = gla.Captioner(BUNDLE, "cpu", batch_size=1), pictures(3)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.map(captioner.caption, photos, chunksize=1)
    assert [c.score for c in found] == [c.score for c in captioner.caption(photos)]


def test_an_unpickled_captioner_opens_the_same_bundle_once(tmp_path):
    first, second = twins(tmp_path)
    pickled = pickle.dumps(gla.Captioner(first, "cpu", decoder="onnx"))
    with pickle.loads(pickled) as opened:
        assert pickle.loads(pickled) is opened
        assert "onnx" in opened.backend.decoder
    swap(first, second)
    with pytest.raises(gla.BundleError, match="no longer the bundle"):
        pickle.loads(pickled)
