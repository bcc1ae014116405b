"""VGG16 and the two Faster R-CNNs, put together from torchvision's modules."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet, vgg
from torchvision.models.detection import anchor_utils, backbone_utils, faster_rcnn
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from gla.model.encoders.configs import FasterRcnnConfig
from gla.model.encoders.frcnn.pooling import SAMPLES
from gla.model.state_files import Tensors

FPN = "resnet50-fpn"
_STRIDES = {"vgg16": (16,), "vgg16-pool5": (32,), FPN: (4, 8, 16, 32, 64)}
_CONVOLUTIONS = (2, 2, 3, 3, 3)  # in each of VGG16's blocks
_FIRST_LAYERS = (0, 5, 10, 17, 24)  # of each block
_POOL5_CELLS = 7 * 7


@dataclass(frozen=True)
class SceneShape:
    """The defaults are VGG16's."""

    blocks: tuple[int, ...] = (64, 128, 256, 512, 512)
    fc7: int = 4096

    @classmethod
    def of(cls, tensors: Tensors) -> "SceneShape":
        return cls(_blocks(tensors, "features"), len(tensors["classifier.3.weight"]))


@dataclass(frozen=True)
class DetectorShape:
    """The defaults are the paper's detector, with torchvision's numbering of COCO's classes."""

    kind: str = "vgg16"
    blocks: tuple[int, ...] = SceneShape.blocks  # for FPN: its first bottleneck, and its maps
    fc7: int = 4096
    classes: int = 91
    bins: int = 7

    @classmethod
    def of(cls, tensors: Tensors, kind: str) -> "DetectorShape":
        if kind == FPN:
            names = ("backbone.body.layer1.0.conv1.weight", "rpn.head.cls_logits.weight")
            blocks: tuple[int, ...] = (tensors[names[0]].shape[0], tensors[names[1]].shape[1])
        else:
            blocks = _blocks(tensors, "backbone")
        fc7, pooled = tensors["roi_heads.box_head.fc6.weight"].shape
        classes = len(tensors["roi_heads.box_predictor.cls_score.weight"])
        return cls(kind, blocks, fc7, classes, math.isqrt(pooled // blocks[-1]))

    @property
    def strides(self) -> tuple[int, ...]:
        return _STRIDES[self.kind]


COCO_FPN = DetectorShape(FPN, (64, 256), 1024)


def scene_network(shape: SceneShape) -> Any:
    """VGG16 up to the ReLU after fc7."""
    classifier = nn.Sequential(
        nn.Linear(shape.blocks[-1] * _POOL5_CELLS, shape.fc7),
        nn.ReLU(),
        nn.Identity(),  # holds dropout's place, and so torchvision's tensor names
        nn.Linear(shape.fc7, shape.fc7),
        nn.ReLU(),
    )
    layers = _vgg16_layers(shape.blocks)
    return nn.Sequential(OrderedDict(features=layers, flatten=nn.Flatten(), classifier=classifier))


def detector_network(shape: DetectorShape, config: FasterRcnnConfig, norm_epsilon: float) -> Any:
    """A stock Faster R-CNN, which takes normalised images and selects as `config` says."""
    if shape.kind == FPN:
        backbone = _resnet50_fpn(*shape.blocks, norm_epsilon=norm_epsilon)
        maps = ["0", "1", "2", "3"]
        given, count = config.anchor_sizes or (32, 64, 128, 256, 512), len(shape.strides)
        each, left_over = divmod(len(given), count)
        if left_over:
            raise ValueError(f"{len(given)} anchor_sizes cannot be divided among {count} maps")
        sizes = [given[first : first + each] for first in range(0, len(given), each)]
    else:
        backbone = _vgg16_layers(shape.blocks)
        backbone = backbone[:-1] if shape.kind == "vgg16" else backbone
        backbone.out_channels = shape.blocks[-1]
        maps, sizes = ["0"], [config.anchor_sizes or (128, 256, 512)]
    return faster_rcnn.FasterRCNN(
        backbone,
        min_size=config.image_size,
        max_size=config.image_size,
        image_mean=[0, 0, 0],
        image_std=[1, 1, 1],
        rpn_anchor_generator=anchor_utils.AnchorGenerator(
            sizes, [config.anchor_ratios] * len(sizes)
        ),
        rpn_pre_nms_top_n_test=config.candidates,
        rpn_post_nms_top_n_test=config.proposals,
        box_roi_pool=MultiScaleRoIAlign(maps, shape.bins, SAMPLES),
        box_head=faster_rcnn.TwoMLPHead(shape.blocks[-1] * shape.bins**2, shape.fc7),
        box_predictor=faster_rcnn.FastRCNNPredictor(shape.fc7, shape.classes),
        box_score_thresh=config.score_threshold,
        box_detections_per_img=config.objects,
    )


def _blocks(tensors: Tensors, prefix: str) -> tuple[int, ...]:
    return tuple(len(tensors[f"{prefix}.{layer}.weight"]) for layer in _FIRST_LAYERS)


def _vgg16_layers(blocks: Sequence[int]) -> Any:
    plan = zip(blocks, _CONVOLUTIONS, strict=True)
    return vgg.make_layers([layer for width, count in plan for layer in (*[width] * count, "M")])


class _FrozenNorm(FrozenBatchNorm2d):  # type: ignore[misc]
    """As one operator, which the exporter folds into the convolution before it."""

    def forward(self, maps: Tensor) -> Tensor:
        epsilon = max(self.eps, 1e-30)  # it refuses 0
        return functional.batch_norm(
            maps, self.running_mean, self.running_var, self.weight, self.bias, eps=epsilon
        )


def _resnet50_fpn(bottleneck: int, channels: int, *, norm_epsilon: float) -> Any:
    body = resnet.resnet50(
        width_per_group=bottleneck, norm_layer=lambda width: _FrozenNorm(width, norm_epsilon)
    )
    layers = {f"layer{level + 1}": str(level) for level in range(4)}
    return backbone_utils.BackboneWithFPN(body, layers, [256, 512, 1024, 2048], channels)
