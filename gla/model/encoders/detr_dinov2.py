"""The encoder of coco-small: DINOv2 describes the scene, DETR finds the objects."""

import torch
from torch import Tensor
from torch.nn import functional

from gla.model.encoders.base import Encoder, EncoderConfig, Encoding, Normalise
from gla.model.encoders.boxes import GEOMETRY_WIDTH, box_geometry, patch_coverage
from gla.model.encoders.detr import detect, load_detr
from gla.model.encoders.pretrained import load_pretrained

# Normalised embeddings have hundreds of unit entries; this keeps them from drowning the class.
APPEARANCE_SCALE = 0.125


def _appearance(embedding: Tensor) -> Tensor:
    return functional.layer_norm(embedding, embedding.shape[-1:]) * APPEARANCE_SCALE


def _as_fractions(lengths: Tensor) -> Tensor:
    return lengths / lengths.sum(-1, keepdim=True).clamp(1e-4, 2.0)


def _scene_row(tokens: Tensor, patches: Tensor) -> Tensor:
    return torch.cat([_appearance(tokens[:, 0]), _appearance(patches.mean(1))], dim=-1)


class DetrDinov2(Encoder):
    """Pixels to one scene row and the best objects' rows.

    A row is [class token | pooled patches | query | class probabilities | geometry]. The scene
    fills the first two parts, with the whole photo as its box; an object fills all but the first.
    With no objects there is no detector, and the row ends after those two parts.
    """

    cell_edges: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config, self.pins, self.label_names = config, {}, ()
        if config.objects:
            self.detector, self.pins, self.label_names = load_detr(config)
        self.scene, scene_pin = load_pretrained("Dinov2Model", config.scene)
        self.pins = {**self.pins, **scene_pin}
        self.feature_width = self.scene_width = 2 * self.scene.config.hidden_size
        if config.objects:
            self.layout_width = len(self.label_names) + GEOMETRY_WIDTH
            self.feature_width += self.detector.config.d_model + self.layout_width
        cells = config.scene_size // self.scene.config.patch_size
        self.normalise = Normalise(config)
        self.register_buffer("cell_edges", torch.linspace(0, 1, cells + 1))
        self.eval()

    def forward(self, pixels: Tensor) -> Encoding:
        """Encode uint8 pixels [B, S, S, 3]."""
        image = self.normalise(pixels)
        small = functional.interpolate(image, size=self.config.scene_size, mode="bilinear")
        tokens = self.scene(pixel_values=small).last_hidden_state  # [B, 1+P, C]
        patches = tokens[:, 1:]
        if not self.config.objects:
            return Encoding.of_scene(_scene_row(tokens, patches))

        probabilities, boxes, scores, queries = detect(self.detector, image, self.config.objects)
        pooled = patch_coverage(boxes, self.cell_edges, _as_fractions) @ patches
        parts = _appearance(pooled), _appearance(queries), probabilities, box_geometry(boxes)
        objects = torch.cat(parts, dim=-1)
        scene = _scene_row(tokens, patches)

        token_width = tokens.shape[-1]
        objects = functional.pad(objects, (token_width, 0))
        scene = functional.pad(scene, (0, objects.shape[-1] - scene.shape[-1]))
        features = torch.cat([scene[:, None], objects], dim=1)
        mask = functional.pad(scores, (1, 0), value=1.0) >= self.config.score_threshold
        return Encoding(features, mask, boxes, probabilities.argmax(-1), scores)
