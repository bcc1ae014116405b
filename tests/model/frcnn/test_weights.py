"""Where the encoder's weights come from."""

import re
import urllib.error
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torchvision import models
from torchvision.models.detection._utils import overwrite_eps
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from gla import CheckpointError
from gla.model.encoders.frcnn import weights
from gla.model.encoders.frcnn.networks import SceneShape, scene_network
from gla.model.encoders.frcnn.seeded import seed_weights
from gla.model.encoders.registry import encoder_config, load_encoder
from gla.model.untrained import untrained_checkpoint
from tests.support.frcnn import assert_equal_to_stock

FC7 = "roi_heads.box_head.fc7"


def with_detector(encoder, folder, tensors, **settings):
    torch.save(tensors, folder / "changed.pth")
    return load_encoder(replace(encoder.config, detector=str(folder / "changed.pth"), **settings))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Gives the place of a published file in PyTorch's cache. No download succeeds."""

    def refuse(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    (folder := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    return lambda published: folder / Path(published.url).name


def test_the_published_files_load_as_torchvision_loads_them(hub, narrow, photos):
    """With seeded tensors in the files' places, under the older names that the detector's has."""
    with torch.device("meta"):
        stock = models.detection.FasterRCNN(
            resnet_fpn_backbone(backbone_name="resnet50", weights=None),
            num_classes=91,
            min_size=128,
            rpn_pre_nms_top_n_test=60,
            rpn_post_nms_top_n_test=16,
            box_detections_per_img=10,
        )
    tensors = stock.to_empty(device="cpu").state_dict()
    seed_weights(stock, 0)
    overwrite_eps(stock, 0.0)
    older = {re.sub(r"(?<=_blocks\.\d)\.0|(?<=conv)\.0\.0", "", n): t for n, t in tensors.items()}
    assert "rpn.head.conv.weight" in older
    torch.save(older, hub(weights.DETECTOR_WEIGHTS))
    fc8 = {"classifier.6.weight": torch.ones(1000, 48), "classifier.6.bias": torch.ones(1000)}
    torch.save(narrow().scene.state_dict() | fc8, hub(weights.SCENE_WEIGHTS))

    config = encoder_config(
        "vgg16-frcnn", scene="torchvision", image_size=128, candidates=60, proposals=16
    )
    encoder = load_encoder(config).requires_grad_(False)
    assert (encoder.feature_width, encoder.label_names[18]) == (1024, "dog")
    assert encoder.detector.backbone.body.bn1.eps == 0
    assert all(
        len(f["scores"]) for f in assert_equal_to_stock(encoder(photos[:2]), stock, photos[:2])
    )


def test_a_failed_download_gives_the_address_and_the_remedy(hub, narrow, capsys):
    with pytest.raises(CheckpointError, match=r"fasterrcnn_resnet50.*--fit-detector.*no route"):
        load_encoder(encoder_config("vgg16-frcnn", scene=narrow().config.scene))
    assert not capsys.readouterr().out


def test_the_scene_network_has_vgg16s_tensors_but_for_fc8():
    with torch.device("meta"):
        own, stock = scene_network(SceneShape()), models.vgg16()
    del stock.classifier[6]
    own, stock = ({n: t.shape for n, t in m.state_dict().items()} for m in (own, stock))
    assert own == stock


@pytest.mark.parametrize("kind", ["vgg16", "resnet50-fpn"])
def test_a_training_scripts_file_gives_its_own_kind(narrow, photos, tmp_path, kind):
    encoder = narrow(kind)
    encoder.detector.half().float()
    saved = {f"module.{n}": t.half() for n, t in encoder.detector.state_dict().items()}
    loaded = with_detector(encoder, tmp_path, {"model": saved, "epoch": 3}, detector_kind="auto")
    (tmp_path / "changed.pth").write_bytes(b"")
    torch.testing.assert_close(loaded(photos[:1]), encoder(photos[:1]), rtol=0, atol=0)


def test_batch_norms_that_were_not_frozen_keep_their_epsilon(narrow, tmp_path):
    encoder = narrow("resnet50-fpn")
    tensors = encoder.detector.state_dict()
    tensors["backbone.body.bn1.running_var"][0] = 0
    with pytest.raises(CheckpointError, match=r"bn1.running_var holds a 0; set norm_epsilon"):
        with_detector(encoder, tmp_path, tensors)
    tensors["backbone.body.bn1.num_batches_tracked"] = torch.tensor(9)
    assert with_detector(encoder, tmp_path, tensors).detector.backbone.body.bn1.eps == 1e-5


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({f"{FC7}.bias": None}, {}, f"changed.pth.* lacks {FC7}.bias"),
        ({"backbone.0.weight": None}, {}, "not a vgg16 Faster R-CNN: it lacks backbone.0.weight"),
        ({"roi_heads.mask.weight": torch.ones(2)}, {}, "also has roi_heads.mask.weight"),
        ({f"{FC7}.bias": torch.ones(5)}, {}, rf"{FC7}.bias.*\[5\].*\[48\]"),
        ({f"{FC7}.bias": torch.ones(48) / 0}, {}, f"{FC7}.bias holds NaN or infinity"),
        ({}, {"detector_kind": "resnet50-fpn"}, "is not a resnet50-fpn Faster R-CNN"),
        ({}, {"anchor_sizes": (32,)}, "9 anchors at each place.*make 3"),
        ({}, {"labels": ("none", "cat")}, "2 labels, but the detector has 14 classes"),
        ({}, {"scene": "absent.pth"}, "absent.pth: No such file"),
    ],
)
def test_what_does_not_fit_is_named(narrow, tmp_path, changes, settings, message):
    encoder = narrow()
    tensors = {n: t for n, t in (encoder.detector.state_dict() | changes).items() if t is not None}
    with pytest.raises(CheckpointError, match=message):
        with_detector(encoder, tmp_path, tensors, **settings)


@pytest.mark.parametrize(
    ("classes", "last"), [(91, "toothbrush"), (81, "toothbrush"), (3, "class 2")]
)
def test_classes_are_named_as_cocos_only_if_there_are_as_many(classes, last):
    names = weights.label_names(encoder_config("vgg16-frcnn"), classes)
    assert (len(names), names[-1]) == (classes, last)


def test_the_untrained_decoder_is_seeded_and_leaves_the_callers_seed_alone():
    torch.manual_seed(1)
    before = torch.get_rng_state()
    first = untrained_checkpoint("vgg16-frcnn").decoder.output.weight
    assert torch.get_rng_state().equal(before)
    torch.manual_seed(2)
    assert untrained_checkpoint("vgg16-frcnn").decoder.output.weight.equal(first)
    with pytest.raises(CheckpointError, match="only for vgg16-frcnn"):
        untrained_checkpoint("detr-dinov2")
