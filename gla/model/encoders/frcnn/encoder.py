"""The paper's encoder: VGG16's fc7 describes the scene, and Faster R-CNN's fc7 each object."""

import torch
from torch import Tensor
from torch.nn import functional

from gla.model.encoders.base import Encoder, Encoding, Normalise
from gla.model.encoders.boxes import ABSENT, take
from gla.model.encoders.configs import FasterRcnnConfig
from gla.model.encoders.frcnn import weights
from gla.model.encoders.frcnn.pooling import RoiPooling
from gla.model.encoders.frcnn.stages import Detections, Proposals


class Vgg16Frcnn(Encoder):
    """`scene` and `detector` are torchvision's own modules, under torchvision's tensor names.

    `forward` runs the detector's layers, and replaces the code between them, which has none.
    With no objects there is no detector.
    """

    config: FasterRcnnConfig

    def __init__(self, config: FasterRcnnConfig) -> None:
        super().__init__()
        self.config = config
        self.normalise = Normalise(config)
        self.scene, scene_pin = weights.load_scene(config)
        self.feature_width = self.scene_width = self.scene.classifier[3].out_features
        self.label_names, self.pins = (), scene_pin
        self.eval()
        if not config.objects:
            return

        self.detector, shape, detector_pin = weights.load_detector(config)
        self.label_names = weights.label_names(config, shape.classes)
        self.pins = detector_pin | scene_pin
        self.feature_width = max(self.scene_width, shape.fc7)
        map_sizes = [-(-config.image_size // stride) for stride in shape.strides]
        self.pooled_maps = len(self.detector.roi_heads.box_roi_pool.featmap_names)
        # The ending of these names keeps their arithmetic in fp32 in an fp16 bundle.
        self.proposals_fp32 = Proposals(config, self.detector.rpn, map_sizes)
        self.pooling_fp32 = RoiPooling(
            config.image_size, shape.strides[: self.pooled_maps], shape.bins
        )
        self.detections_fp32 = Detections(config, self.detector.roi_heads)
        self.eval()

    def forward(self, pixels: Tensor) -> Encoding:
        """Encode uint8 pixels [B, S, S, 3]."""
        image = self.normalise(pixels)
        small = functional.interpolate(image, size=self.config.scene_size, mode="bilinear")
        scene = self.scene(small)
        if not self.config.objects:
            return Encoding.of_scene(scene)

        maps = self.detector.backbone(image)
        maps = [maps] if isinstance(maps, Tensor) else list(maps.values())
        proposals, exist = self.proposals_fp32(*self.detector.rpn.head(maps))
        pooled = self.pooling_fp32(maps[: self.pooled_maps], proposals)
        fc7 = self.detector.roi_heads.box_head(pooled)
        logits, deltas = self.detector.roi_heads.box_predictor(fc7)
        found = self.detections_fp32(logits, deltas, proposals, exist)
        objects = take(fc7.reshape(-1, self.config.proposals, fc7.shape[-1]), found.members)

        is_object = found.scores > ABSENT
        objects = torch.where(is_object[..., None], objects, 0.0)
        # Selection can pass over NaN, and an overflow would then look like a photo of nothing.
        total = logits.softmax(-1).reshape(scene.shape[0], -1).sum(-1, keepdim=True)
        scores = torch.where(total.isnan(), total, found.scores.relu())
        return Encoding(
            torch.cat([self._widened(scene[:, None]), self._widened(objects)], dim=1),
            functional.pad(scores, (1, 0), value=2.0) > self.config.score_threshold,
            torch.where(is_object[..., None], found.boxes / self.detections_fp32.frame, 0.0),
            torch.where(is_object, found.groups, 0),
            scores,
        )

    def _widened(self, rows: Tensor) -> Tensor:
        return functional.pad(rows, (0, self.feature_width - rows.shape[-1]))
