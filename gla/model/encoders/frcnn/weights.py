"""The encoder's networks with their weights: from a file, the hub or torchvision, or seeded."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import VGG16_Weights
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from gla.core.pins import Pin
from gla.errors import CheckpointError, one_line
from gla.model.encoders import pretrained
from gla.model.encoders.configs import DOWNLOADED, SEEDED, FasterRcnnConfig
from gla.model.encoders.frcnn import networks
from gla.model.encoders.frcnn.networks import COCO_FPN, FPN, DetectorShape, SceneShape
from gla.model.encoders.frcnn.seeded import seed_weights
from gla.model.state_files import Tensors, as_float, first_few, read_state_dict

SCENE_WEIGHTS = VGG16_Weights.IMAGENET1K_V1
DETECTOR_WEIGHTS = FasterRCNN_ResNet50_FPN_Weights.COCO_V1
_USUAL_EPSILON = 1e-5
_TIMM_LAYERS = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3"}
_FC8 = ("classifier.6.", "head.fc.")


def load_scene(config: FasterRcnnConfig) -> tuple[Any, dict[str, Pin]]:
    """VGG16 and, if it comes from the hub, its name with the pin of what was loaded."""
    if config.scene == SEEDED:
        with torch.device("meta"):
            network = networks.scene_network(SceneShape())
        return seed_weights(network.to_empty(device="cpu"), 1), {}
    saved, pins = _read(config.scene, SCENE_WEIGHTS)
    tensors = dict(_as_torchvision(*item) for item in saved.items() if not item[0].startswith(_FC8))
    with _describing(config.scene, "VGG16"):
        with torch.device("meta"):
            network = networks.scene_network(SceneShape.of(tensors))
        return _filled(network, tensors), pins


def load_detector(config: FasterRcnnConfig) -> tuple[Any, DetectorShape, dict[str, Pin]]:
    kind = config.detector_kind
    if config.detector == SEEDED:
        shape = COCO_FPN if kind == FPN else DetectorShape()
        shape = shape if kind == "auto" else replace(shape, kind=kind)
        with _describing(SEEDED, f"{shape.kind} Faster R-CNN"), torch.device("meta"):
            network = networks.detector_network(shape, config, _USUAL_EPSILON)
        return seed_weights(network.to_empty(device="cpu"), 2), shape, {}

    tensors, pins = _read(config.detector, DETECTOR_WEIGHTS)
    if kind == "auto":
        kind = FPN if any(name.startswith("backbone.body.") for name in tensors) else "vgg16"
    with _describing(config.detector, f"{kind} Faster R-CNN"):
        shape = DetectorShape.of(tensors, kind)
        epsilon = _norm_epsilon(config, tensors)
        with torch.device("meta"):
            network = networks.detector_network(shape, config, epsilon)
        anchors = len(tensors["rpn.head.cls_logits.weight"])
        if anchors != (stated := network.rpn.head.cls_logits.out_channels):
            raise ValueError(
                f"it has {anchors} anchors at each place, but anchor_sizes and anchor_ratios "
                f"make {stated}; give the ones that it was trained with"
            )
        return _filled(network, tensors), shape, pins


def label_names(config: FasterRcnnConfig, classes: int) -> tuple[str, ...]:
    if config.labels:
        if len(config.labels) != classes:
            raise CheckpointError(
                f"there are {len(config.labels)} labels, but the detector has {classes} classes, "
                "of which the first is the background"
            )
        return config.labels
    coco = tuple(DETECTOR_WEIGHTS.meta["categories"])
    without_gaps = tuple(name for name in coco if name != "N/A")
    numbered = tuple(f"class {number}" for number in range(classes))
    return next(names for names in (coco, without_gaps, numbered) if len(names) == classes)


def _norm_epsilon(config: FasterRcnnConfig, tensors: Tensors) -> float:
    """torchvision's COCO detector, and so any tuned from it, has frozen norms with no epsilon."""
    epsilon = config.norm_epsilon
    if epsilon is None:
        is_frozen = not any(name.endswith("num_batches_tracked") for name in tensors)
        epsilon = 0.0 if is_frozen else _USUAL_EPSILON
    for name, tensor in tensors.items():
        if name.endswith("running_var") and (tensor.float() + epsilon <= 0).any():
            raise ValueError(f"{name} holds a 0; set norm_epsilon to what it was trained with")
    return epsilon


def _as_torchvision(name: str, tensor: Tensor) -> tuple[str, Tensor]:
    """timm has fc6 and fc7 as convolutions."""
    layer, _, part = name.rpartition(".")
    if layer not in _TIMM_LAYERS:
        return name, tensor
    return f"{_TIMM_LAYERS[layer]}.{part}", tensor.flatten(1) if tensor.ndim > 1 else tensor


def _read(source: str, published: Any) -> tuple[Tensors, dict[str, Pin]]:
    if source == DOWNLOADED:
        return _from_torchvision(published), {}
    file = pretrained.weight_file(source)
    if not pretrained.is_hub_name(source):
        return read_state_dict(file), {}
    name, _ = pretrained.name_and_revision(source)
    pin = pretrained.checked_pin(name, file.parent)
    try:
        return read_state_dict(file), {name: pin}
    except CheckpointError as cause:
        raise pretrained.damaged(name, file.parent, str(cause)) from cause


def _from_torchvision(published: Any) -> Tensors:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # it announces a download
            return dict(published.get_state_dict(progress=sys.stderr.isatty(), check_hash=True))
    except Exception as cause:  # a damaged file in the cache can raise anything
        is_detector = published is DETECTOR_WEIGHTS
        remedy = ", or make one with gla-train --fit-detector" if is_detector else ""
        raise CheckpointError(
            f"cannot load {published.url}, which is downloaded on first use (TORCH_HOME names "
            f"the cache); fetch it yourself and name the file{remedy}: {one_line(cause)}"
        ) from cause


@contextlib.contextmanager
def _describing(source: str, network: str) -> Iterator[None]:
    try:
        yield
    except KeyError as cause:
        raise CheckpointError(f"{source} is not a {network}: it lacks {cause.args[0]}") from cause
    except (CheckpointError, ValueError, IndexError, TypeError, RuntimeError) as cause:
        raise CheckpointError(f"{source}, as a {network}: {one_line(cause)}") from cause


def _filled(network: nn.Module, tensors: Tensors) -> nn.Module:
    floats = {n: as_float(n, t) for n, t in tensors.items() if "num_batches_tracked" not in n}
    report = network.load_state_dict(floats, strict=False, assign=True)
    for problem, names in (("lacks", report.missing_keys), ("also has", report.unexpected_keys)):
        if names:
            raise ValueError(f"it {problem} {first_few(names)}")
    return network
