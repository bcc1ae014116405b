from dataclasses import replace

import onnx
import pytest
from click.testing import CliRunner

from gla import Captioner
from gla.bundle.reader import open_bundle
from gla.cli.train import main
from gla.export import exporter
from gla.model.checkpoint import load_checkpoint
from gla.training.presets import PRESETS
from tests.support.captions import coco, save_photos, saved
from tests.support.stored import BUNDLE


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.name)
def test_a_trained_preset_passes_parity_on_the_fused_kernels(
    preset, checkpoint, tmp_path, monkeypatch
):
    files, config = save_photos(tmp_path / "photos", 3), checkpoint.encoder_config
    captions = saved(tmp_path / "c.json", coco(["a red bus", "two cats sleep", "the dog"]))
    arguments = [
        *("--preset", preset.name, "--captions", captions, "--photos", tmp_path / "photos"),
        *("--hidden", 12, "--photo-passes", 30, "-o", tmp_path / "model"),
        *("--detector", config.detector, "--scene", config.scene),
        *("--image-size", config.image_size, "--scene-size", config.scene_size),
        *("--score-threshold", config.score_threshold),
    ]
    CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    reads_objects = preset.attends_to != "global"
    expected = config if reads_objects else replace(config, objects=0)
    assert load_checkpoint(tmp_path / "model").encoder_config == expected

    if reads_objects:  # the stored graph is of this very encoder, and tracing it again is slow
        graph = onnx.load(BUNDLE / "encoder.onnx")
        monkeypatch.setattr(exporter, "encoder_graph", lambda *_: graph)
    exporter.export(
        tmp_path / "model", tmp_path / "bundle", photos=tmp_path / "photos", device="cpu"
    )
    manifest = open_bundle(tmp_path / "bundle").manifest
    assert manifest.parity[0]["decoder"].startswith("fused")
    assert manifest.parity[0]["same_captions"] == 3
    with Captioner(tmp_path / "bundle", "cpu", decoder="fused") as captioner:
        caption = captioner.caption(files[0])
    assert bool(caption.objects) == reads_objects
    assert caption.attention[:, 0].any() == (preset.attends_to != "local")
    assert caption.attention[:, 1:].any() == (preset.attends_to != "global")
