"""A resumed job keeps its model. Tiny bundles stand in for the shipped ones."""

import json
import os
import shutil
from pathlib import Path

import pytest

from gla.bundle.reader import read_manifest
from gla.core import shipped
from gla.core.files import cache_folder
from gla.zoo import choosing
from tests.support.captioning import reseal
from tests.support.doc_pages import run_command
from tests.support.stored import BUNDLE, TINY

OUT = ("--device", "cpu", "--batch-size", 1, "--format", "jsonl", "-o", "out")


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """The models and precisions that were asked for. Each build has another fingerprint."""
    asked = []

    def shipped_bundle(model, precision, **_):
        asked.append((model, precision))
        stored = TINY / "bundle-fp16" if precision == "fp16" else BUNDLE
        folder = shutil.copytree(stored, f"built-{len(asked)}")
        return reseal(Path(folder), search_defaults={"n_best": None, "max_length": 20} | mark())

    def mark():
        return {"length_penalty": 0} if len(asked) % 2 else {}

    monkeypatch.delenv("GLA_BUNDLE", raising=False)
    monkeypatch.setattr(choosing, "shipped_bundle", shipped_bundle)
    return asked


def caption(*arguments):
    return run_command("gla-caption", *arguments)


def test_a_job_keeps_its_model_and_precision_when_the_defaults_differ(names, built, monkeypatch):
    began = (shipped.DEFAULT_MODEL, "fp16")
    assert caption(names[0], *OUT, "--model", "default", "--precision", "fp16").exit_code == 0
    monkeypatch.setattr(shipped, "DEFAULT_MODEL", "newer")
    for done, flags in enumerate([(), ("--model", "default"), ("--model", began[0])], 1):
        resumed = caption(*names[: done + 1], *OUT, "--resume", *flags)
        assert f"1 done, 0 failed; {done} done earlier" in resumed.stderr
    assert built == [began] * 4
    assert read_manifest(Path("built-1")).fingerprint != read_manifest(Path("built-2")).fingerprint
    refused = caption("photos", *OUT, "--resume", "--precision", "fp32")
    assert f"started with --model {began[0]} --precision fp16" in refused.stderr


@pytest.mark.parametrize("flags", [(), ("--model", "coco-small")])
def test_a_job_of_the_first_release_finishes_with_its_cached_bundle(names, built, flags):
    shutil.copytree(BUNDLE, cache_folder() / "bundles" / "default-0123456789abcdef")
    caption("photos", *OUT, "--bundle", BUNDLE)
    whole, fingerprint = Path("out").read_text(), read_manifest(BUNDLE).fingerprint
    Path("out").write_text(whole[:300])
    released = {"bundle": fingerprint, "beam": 3, "format": "jsonl", "folder": os.getcwd()}
    Path(".out.job").write_text(json.dumps(released) + "\n")
    assert "done earlier" in caption("photos", *OUT, "--resume", *flags).stderr
    assert (Path("out").read_text(), built) == (whole, [])


def test_gla_bundle_names_a_bundle_unless_a_flag_does(names, built, monkeypatch):
    monkeypatch.setenv("GLA_BUNDLE", str(TINY / "bundle-fp16"))
    assert "in fp16" in caption(names[0], *OUT).stderr
    assert "done earlier" in caption("photos", *OUT, "--resume").stderr
    assert "in fp32" in caption(names[0], "--bundle", BUNDLE).stderr
    assert "not both" in caption(names[0], "--bundle", BUNDLE, "--model", "default").stderr
    assert built == []
    caption(names[0], "--device", "cpu", "--model", "coco-small")
    assert built == [("coco-small", "int8")]
