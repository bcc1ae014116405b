"""No entry point drops a search option. Ray's and libgla's are tested with their own fixtures."""

from pathlib import Path

import numpy as np
import pytest

import gla
from gla.bundle.reader import open_bundle
from gla.core.search import OPTION_NAMES
from gla.runtime.onnx_encoder import OnnxEncoder
from tests.support.captioning import caption
from tests.support.every_option import (
    EVERY_OPTION,
    PHOTOS,
    as_flags,
    bundle_with_defaults,
    expected_texts,
    save_all_photos,
    texts_of,
    texts_of_details,
)
from tests.support.stored import BUNDLE


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def from_a_list(bundle, options, decoder="fused"):
    return texts_of(gla.Captioner(bundle, "cpu", decoder=decoder).caption(PHOTOS, **options))


def on_the_onnx_decoder(bundle, options):
    return from_a_list(bundle, options, "onnx")


def from_a_stream(bundle, options):
    return texts_of(gla.Captioner(bundle, "cpu").caption_iter(iter(PHOTOS), **options))


def from_features(bundle, options):
    features, mask, *_ = OnnxEncoder(open_bundle(bundle), 1).encode(np.stack(PHOTOS))
    return texts_of(gla.Captioner(bundle, "cpu").caption_features(features, mask, **options))


def from_a_command_that_is_resumed(bundle, options):
    paths = save_all_photos(Path())
    flags = ["--bundle", bundle, "-o", "out", "--format=jsonl", "--details", *as_flags(options)]
    assert caption(*paths[:2], *flags).exit_code == 0
    assert caption(*paths, *flags, "--resume").exit_code == 0
    return texts_of_details(Path("out").read_text())


@pytest.mark.parametrize("source", ["the caller", "the bundle"])
@pytest.mark.parametrize(
    "entry",
    [
        from_a_list,
        on_the_onnx_decoder,
        from_a_stream,
        from_features,
        from_a_command_that_is_resumed,
    ],
)
def test_every_option_arrives_through_every_entry_point(entry, source):
    if source == "the caller":
        assert entry(BUNDLE, EVERY_OPTION) == expected_texts()
    else:
        assert entry(bundle_with_defaults(Path("tuned"), EVERY_OPTION), {}) == expected_texts()


def test_a_job_is_not_resumed_with_any_option_changed():
    common = [save_all_photos(Path())[0], "-o", "out"]
    assert caption(*common, *as_flags(EVERY_OPTION)).exit_code == 0
    for name in OPTION_NAMES:
        changed = EVERY_OPTION | {name: 4 if name == "beam_size" else None}
        result = caption(*common, "--resume", *as_flags(changed))
        assert (result.exit_code, "cannot resume" in result.stderr) == (1, True), name


def test_the_command_refuses_what_the_model_cannot_honour_and_leaves_its_output_alone():
    common = [save_all_photos(Path())[0], "-o", "out"]
    assert caption(*common).exit_code == 0
    before = Path("out").read_text()
    result = caption(*common, "--force", "--prefix", "w1 zebra")
    assert (result.exit_code, Path("out").read_text()) == (2, before)
    assert "prefix has 'zebra'" in result.stderr
