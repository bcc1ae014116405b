"""torchvision's Faster R-CNN on VGG16, run in the pieces that fitting it takes."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.models.detection.rpn import concat_box_prediction_layers
from torchvision.ops import nms, remove_small_boxes, roi_align

from gla.model.encoders.base import Normalise
from gla.model.encoders.configs import FasterRcnnConfig
from gla.model.encoders.frcnn.networks import DetectorShape, SceneShape, detector_network
from gla.model.encoders.frcnn.pooling import SAMPLES
from gla.training.cache import Entry

Target = dict[str, Tensor]  # as torchvision's: "boxes" [n, 4] in pixels, and "labels" [n]
# fc6 costs 0.1 G multiply-adds a box, so torchvision's 512 boxes would cost more than the map.
SAMPLED_BOXES = 64
SAMPLED_AMONG = 300  # proposals
MOST_DETECTIONS = 100  # as COCO scores them
_SAMPLE = ("fc7", "labels", "deltas")  # what is cached of each photo's sampled boxes


def fastest_type(device: str) -> torch.dtype:
    """bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if device == "cpu":
        can_tell = hasattr(torch.cpu, "get_capabilities")  # only a recent PyTorch can
        has_bf16 = can_tell and torch.cpu.get_capabilities().get("avx512_bf16")
    else:
        has_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
    return torch.bfloat16 if has_bf16 else torch.float32


class Backbone(nn.Module):
    def __init__(self, config: FasterRcnnConfig, convolutions: nn.Module) -> None:
        super().__init__()
        self.normalise, self.convolutions = Normalise(config), convolutions

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        """uint8 pixels [B, S, S, 3] to conv5_3's maps [B, C, S/16, S/16]."""
        return (self.convolutions(self.normalise(pixels)),)


class Detector:
    """Only `fitted` changes. The backbone and the box head are VGG16's own layers."""

    def __init__(self, vgg16: Any, config: FasterRcnnConfig, device: str) -> None:
        scene = SceneShape.of(vgg16.state_dict())
        shape = DetectorShape("vgg16", scene.blocks, scene.fc7, len(config.labels))
        with torch.device("meta"):
            self._stock = stock = detector_network(shape, config, norm_epsilon=0)
        stock.backbone = vgg16.features[:-1]
        stock.roi_heads.box_head.fc6 = vgg16.classifier[0]
        stock.roi_heads.box_head.fc7 = vgg16.classifier[3]
        self._rpn, self._heads = stock.rpn, stock.roi_heads
        self._heads.fg_bg_sampler.batch_size_per_image = SAMPLED_BOXES
        self._heads.detections_per_img = MOST_DETECTIONS

        # The fitted layers see inputs of unit size, so that one learning rate suits any VGG16. The
        # classes start at their frequencies, which a bias would take thousands of steps to reach.
        sizes = {"map_size": torch.ones(()), "fc7_size": torch.ones(())}
        offsets = {"fc7_mean": torch.zeros(scene.fc7), "log_priors": torch.zeros(shape.classes)}
        self._statistics = nn.ParameterDict(sizes | offsets).requires_grad_(False)
        layers = {"rpn": self._rpn.head, "predictor": self._heads.box_predictor}
        for layer in layers.values():
            _initialise(layer.to_empty(device="cpu"))
        self.fitted = nn.ModuleDict(layers | {"statistics": self._statistics}).to(device)

        self.device, self.dtype = device, fastest_type(device)
        self.backbone = Backbone(config, stock.backbone)
        box_head = copy.deepcopy(self._heads.box_head).requires_grad_(False)
        self._box_head = box_head.to(device, self.dtype)
        self._config, self._shape = config, shape
        self._frame = (config.image_size, config.image_size)
        image = ImageList(torch.empty(1, 0, *self._frame), [self._frame])
        cells = config.image_size // shape.strides[0]
        (anchors,) = self._rpn.anchor_generator(image, [torch.empty(1, 0, cells, cells)])
        self._anchors = anchors.to(device)

    def measure_maps(self, maps: Tensor) -> None:
        self._statistics["map_size"].fill_(_size(maps))

    def measure_boxes(self, samples: Sequence[Entry]) -> None:
        fc7, labels, _ = _joined(samples)
        counts = labels.bincount(minlength=self._shape.classes) + 1
        self._statistics["log_priors"].copy_((counts / counts.sum()).log())
        self._statistics["fc7_mean"].copy_(fc7.mean(0))
        self._statistics["fc7_size"].fill_(_size(fc7 - fc7.mean(0)))

    def rpn_loss(self, maps: Tensor, targets: Sequence[Target]) -> Tensor:
        anchors = [self._anchors] * len(maps)
        labels, boxes = self._rpn.assign_targets_to_anchors(anchors, targets)
        deltas = self._rpn.box_coder.encode(boxes, anchors)
        return torch.add(*self._rpn.compute_loss(*self._rpn_outputs(maps), labels, deltas))

    @torch.no_grad()
    def sample_boxes(self, maps: Tensor, targets: Sequence[Target]) -> list[Entry]:
        """Some of each photo's proposals and true boxes: their fc7, and what it should predict."""
        proposals = self._proposals(maps, 4 * SAMPLED_AMONG, SAMPLED_AMONG)
        boxes, _, labels, deltas = self._heads.select_training_samples(proposals, targets)
        fc7 = self._fc7(maps, boxes).split(list(map(len, boxes)))
        deltas = [each.nan_to_num(0, 0, 0) for each in deltas]  # unused if a photo has no box
        samples = zip(fc7, labels, deltas, strict=True)
        return [dict(zip(_SAMPLE, sample, strict=True)) for sample in samples]

    def predictor_loss(self, samples: Sequence[Entry]) -> Tensor:
        fc7, labels, deltas = (part.to(self.device) for part in _joined(samples))
        return torch.add(*fastrcnn_loss(*self._predictions(fc7), [labels], [deltas]))

    @torch.no_grad()
    def detect(self, maps: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each photo's boxes [n, 4] in pixels, scores [n] and labels [n]."""
        proposals = self._proposals(maps, self._config.candidates, self._config.proposals)
        logits, deltas = self._predictions(self._fc7(maps, proposals))
        frames = [self._frame] * len(maps)
        found = self._heads.postprocess_detections(logits, deltas, proposals, frames)
        return list(zip(*found, strict=True))

    def state_dict(self) -> dict[str, Tensor]:
        """That of the stock detector, with the statistics folded into its layers."""
        tensors = {name: tensor.cpu() for name, tensor in self._stock.state_dict().items()}
        statistics = {name: tensor.cpu() for name, tensor in self._statistics.state_dict().items()}
        first = "rpn.head.conv.0.0.weight"
        tensors[first] = tensors[first] / statistics["map_size"]
        for output in ("cls_score", "bbox_pred"):
            weight, bias = (f"roi_heads.box_predictor.{output}.{n}" for n in ("weight", "bias"))
            tensors[weight] = tensors[weight] / statistics["fc7_size"]
            tensors[bias] = tensors[bias] - tensors[weight] @ statistics["fc7_mean"]
        tensors["roi_heads.box_predictor.cls_score.bias"] += statistics["log_priors"]
        return {name: tensor.contiguous() for name, tensor in tensors.items()}

    def _rpn_outputs(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B*A, 1] and deltas [B*A, 4] of all A anchors."""
        head, is_reduced = self._rpn.head, self.dtype != torch.float32
        scaled = (maps / self._statistics["map_size"]).contiguous(memory_format=torch.channels_last)
        with torch.autocast(maps.device.type, torch.bfloat16, enabled=is_reduced):
            hidden = head.conv(scaled)
        hidden = hidden.float()  # in bf16, many anchors' logits would be equal
        logits, deltas = concat_box_prediction_layers(
            [head.cls_logits(hidden)], [head.bbox_pred(hidden)]
        )
        return logits, deltas

    def _proposals(self, maps: Tensor, candidates: int, count: int) -> list[Tensor]:
        logits, deltas = self._rpn_outputs(maps)
        boxes = self._rpn.box_coder.decode(deltas, [self._anchors] * len(maps))
        scores, best = logits.view(len(maps), -1).topk(min(candidates, len(self._anchors)))
        proposals = []
        for own, own_scores, chosen in zip(boxes.view(len(maps), -1, 4), scores, best, strict=True):
            own = own[chosen].clamp(0, self._config.image_size)
            usable = remove_small_boxes(own, self._rpn.min_size)
            kept = nms(own[usable], own_scores[usable], self._rpn.nms_thresh)
            proposals.append(own[usable[kept[:count]]])
        return proposals

    def _fc7(self, maps: Tensor, boxes: list[Tensor]) -> Tensor:
        pooled = roi_align(maps, boxes, self._shape.bins, 1 / self._shape.strides[0], SAMPLES)
        fc7: Tensor = self._box_head(pooled.to(self.dtype))
        return fc7.float()

    def _predictions(self, fc7: Tensor) -> tuple[Tensor, Tensor]:
        scaled = (fc7 - self._statistics["fc7_mean"]) / self._statistics["fc7_size"]
        logits, deltas = self._heads.box_predictor(scaled)
        return logits + self._statistics["log_priors"], deltas


def _joined(samples: Sequence[Entry]) -> tuple[Tensor, Tensor, Tensor]:
    fc7, labels, deltas = (torch.cat([sample[name] for sample in samples]) for name in _SAMPLE)
    return fc7.float(), labels, deltas.float()


def _initialise(layers: nn.Module) -> None:
    """Outputs start near 0, and the RPN's hidden layer near unit size."""
    for name, weight in layers.named_parameters():
        if weight.ndim == 1:
            nn.init.zeros_(weight)
        else:
            gain = 1.0 if name.startswith("conv.") else 0.05
            nn.init.normal_(weight, std=gain / weight[0].numel() ** 0.5)


def _size(activations: Tensor) -> float:
    return float(activations.square().mean().sqrt()) or 1.0
