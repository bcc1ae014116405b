"""gla-train --fit-detector, on a narrow seeded VGG16 and photos of coloured squares."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file

from gla.cli.train import main
from gla.datasets.coco import Box
from gla.model.checkpoint import load_checkpoint, load_encoder
from gla.model.encoders.frcnn.networks import SceneShape, scene_network
from gla.model.encoders.frcnn.seeded import seed_weights
from gla.model.encoders.registry import encoder_config
from gla.photos.pixels import load_pixels
from gla.training import loop
from gla.training.average_precision import ap50
from gla.training.cache import Cache
from gla.training.detector import job, network
from tests.support.captions import coco, saved

PHOTOS, SIZE = 40, 128
COLOURS = {7: ("red", (255, 0, 0)), 3: ("blue", (0, 0, 255))}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The photos are twice as wide as high. The last has no box, and the first a flat one too."""
    folder, random = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    annotations = [{"image_id": 0, "category_id": 3, "bbox": [5, 5, 20, 0]}]
    for number in range(PHOTOS):
        pixels = np.full((100, 200, 3), 116, np.uint8)
        if number < PHOTOS - 1:
            x, y = 2 * int(random.integers(50)), int(random.integers(50))
            category = (7, 3)[number % 2]
            pixels[y : y + 50, x : x + 100] = COLOURS[category][1]
            annotations += [{"image_id": number, "category_id": category, "bbox": [x, y, 100, 50]}]
        Image.fromarray(pixels).save(folder / f"{number}.png")
    captions = coco(["a red square", "a blue square"] * (PHOTOS // 2))
    categories = [{"id": number, "name": name} for number, (name, _) in COLOURS.items()]
    saved(folder / "boxes.json", captions | {"annotations": annotations, "categories": categories})
    saved(folder / "captions.json", captions)
    seed_weights(vgg16 := scene_network(SceneShape((8, 8, 16, 16, 32), 64)), 0)
    torch.save(vgg16.state_dict(), folder / "vgg16.pt")
    return folder


def train(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def fit(data, tmp_path):
    return lambda *more, name="detector.safetensors": train(
        *("--fit-detector", "--boxes", data / "boxes.json", "--photos", data, "--device", "cpu"),
        *("--scene", data / "vgg16.pt", "--image-size", 64, "--photo-passes", 1),
        *("-o", tmp_path / name, *more),
    )


def test_the_file_alone_gives_an_encoder_that_finds_what_was_scored(
    fit, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(network, "fastest_type", lambda _: torch.float32)
    made = []
    monkeypatch.setattr(job, "Detector", lambda *a: made.append(network.Detector(*a)) or made[0])
    schedule = "--photo-passes", 10, "--batch-size", 4, "--learning-rate", 0.01
    ran = fit(*schedule, "--image-size", SIZE, "--hold-out", 0.25)
    label, figure, _, count, *_ = ran.stdout.split()
    assert (label, count) == ("AP50", "10")
    assert float(figure) > 80
    assert not list(tmp_path.glob("cache/boxes/*")) + list(tmp_path.glob("*.progress"))

    weights = {"scene": data / "vgg16.pt", "detector": tmp_path / "detector.safetensors"}
    encoder = load_encoder(encoder_config("vgg16-frcnn", **weights)).requires_grad_(False)
    assert (encoder.config.image_size, encoder.label_names[1:]) == (SIZE, ("red", "blue"))
    assert encoder_config("vgg16-frcnn", image_size=96, **weights).image_size == 96
    scene, detector = encoder.scene, encoder.detector
    assert detector.backbone[0].weight.equal(scene.features[0].weight)
    assert detector.roi_heads.box_head.fc6.weight.equal(scene.classifier[0].weight)

    (fitting,) = made
    pixels = torch.tensor(
        np.stack([load_pixels(data / f"{n}.png", SIZE).square for n in range(10)])
    )
    found = encoder(pixels)
    for index, (boxes, scores, labels) in enumerate(fitting.detect(*fitting.backbone(pixels))):
        count = min(len(scores), 10)
        assert found.labels[index, :count].equal(labels[:count])
        close = {"rtol": 0, "atol": 1e-3}
        torch.testing.assert_close(found.scores[index, :count], scores[:count], **close)
        torch.testing.assert_close(found.boxes[index, :count], boxes[:count] / SIZE, **close)

    ran = train(
        *("--captions", data / "captions.json", "--photos", data, "--encoder", "vgg16-frcnn"),
        *("--scene", weights["scene"], "--detector", weights["detector"], "--most-photos", 3),
        *("--hidden", 6, "--photo-passes", 1, "-o", tmp_path / "model"),
    )
    assert "3 captions of photos" in ran.stderr
    assert load_checkpoint(tmp_path / "model").encoder_config == encoder.config


@pytest.mark.parametrize("dying", ["rpn_loss", "sample_boxes", "predictor_loss"])
def test_a_killed_fit_goes_on_to_the_same_weights(dying, fit, tmp_path, monkeypatch):
    fit(name="unbroken.safetensors")
    monkeypatch.setattr(network.Backbone, "forward", lambda *_: pytest.fail("the maps are cached"))
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    real, calls = getattr(network.Detector, dying), []

    def third_call_dies(*arguments):
        calls.append(None)
        return 1 / 0 if len(calls) == 3 else real(*arguments)

    monkeypatch.setattr(network.Detector, dying, third_call_dies)
    with pytest.raises(ZeroDivisionError):
        fit()
    assert "from a run with other data or options" in fit("--seed", 1).stderr
    assert "resuming at step" in fit().stderr
    assert len(calls) == 1 + 5  # 36 photos make five batches, and only the third is repeated
    files = (tmp_path / f"{name}.safetensors" for name in ("unbroken", "detector"))
    torch.testing.assert_close(*map(load_file, files), rtol=0, atol=0)


def test_a_file_is_replaced_only_if_forced(fit, tmp_path):
    assert fit("--most-photos", 2, "--hold-out", 0).stdout == ""
    assert "pass --force" in fit().stderr
    assert fit("--most-photos", 2, "--force").exit_code == 0
    (tmp_path / "mine.safetensors").write_text("mine")
    assert "pass --force" in fit(name="mine.safetensors").stderr
    assert (tmp_path / "mine.safetensors").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--hidden", 8], "--hidden does not go with --fit-detector"),
        (["--encoder", "detr-dinov2"], "is for --encoder siglip-regions or vgg16-frcnn"),
        (["--photo-passes", 0], "--photo-passes above 0"),
        (["-o", "folder"], "give -o NAME.safetensors"),
        (["--photos", "absent"], "0.png: No such file or directory; check --photos"),
        (["--boxes", "captions.json"], "not a COCO file of boxes: 'categories' is missing"),
        (["--boxes", "empty.json"], "none of the photos to fit on has a box"),
        (["--learning-rate", 1e30], "diverged"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message, fit, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "captions.json", coco(["a bus"]))
    boxes = json.loads((data / "boxes.json").read_text())
    saved(tmp_path / "empty.json", boxes | {"annotations": []})
    ran = fit(*arguments)
    assert ran.exit_code
    assert message in ran.stderr


def test_ap50_counts_overlaps_of_a_half_and_ignores_crowds():
    left, right = Box(1, (0, 0, 0.4, 1)), Box(1, (0.6, 0, 1, 1))

    def score(boxes, crowds, *found):
        """`found` are boxes, the surest first."""
        corners, labels = torch.tensor([b.corners for b in found]), torch.ones(len(found)).long()
        return ap50([boxes], [crowds], [(corners, torch.linspace(0.9, 0.8, len(found)), labels)])

    assert score([left], [], Box(1, (0, 0, 0.4, 0.51))) == pytest.approx(100)
    assert score([left], [], Box(1, (0, 0, 0.4, 0.49))) == 0
    assert score([left], []) == 0
    assert score([left], [], right, left) == pytest.approx(50)
    assert score([left], [right], right, left) == pytest.approx(100)
    assert score([left, right._replace(label=2)], [], left) == pytest.approx(50)


def test_the_cache_keeps_fp16_values_and_mends_a_cut_file(tmp_path):
    maps = (torch.randn(2, 63, 15, 15, generator=torch.Generator().manual_seed(0)) - 1.3).relu()
    cache, asked = Cache(tmp_path, "ab"), []

    def compute(batch):
        asked.append(batch)
        return [{"maps": maps[index]} for index in batch]

    cache.fill("maps", compute)
    whole = (file := tmp_path / "b.safetensors").read_bytes()
    file.write_bytes(whole[:-9])
    cache.fill("maps", compute)
    assert asked == [[0, 1], [1]]
    assert cache[1]["maps"].equal(maps[1].half())
