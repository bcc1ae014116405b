"""The default encoder: DINOv2 describes the scene, DETR finds the objects."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gla.errors import CheckpointError
from gla.model.encoders.base import Encoder, EncoderConfig, Encoding
from gla.model.encoders.normalise import Normalise

GEOMETRY_WIDTH = 6
# Normalised embeddings have hundreds of unit entries; this keeps them from drowning the class.
APPEARANCE_SCALE = 0.125


def box_geometry(boxes: Tensor) -> Tensor:
    """Corners [..., 4] to centre, size, area and its root [..., GEOMETRY_WIDTH]."""
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    size = boxes[..., 2:] - boxes[..., :2]
    area = size[..., :1] * size[..., 1:]
    return torch.cat([centre, size, area, area.sqrt()], dim=-1)


def _appearance(embedding: Tensor) -> Tensor:
    return functional.layer_norm(embedding, embedding.shape[-1:]) * APPEARANCE_SCALE


def _pretrained(architecture: str, name: str) -> Any:
    import huggingface_hub.utils
    import transformers  # takes seconds, and most uses of the package never need it

    # DETR's file holds four unused counters, which would otherwise be reported at length.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.utils.enable_progress_bars()  # only a download is long enough to need one
    try:
        model, report = getattr(transformers, architecture).from_pretrained(
            name, attn_implementation="eager", use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise CheckpointError(
            f"cannot load the encoder weights {name!r}, which come from huggingface.co on first "
            f"use (HF_HOME names their cache): {cause}"
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise CheckpointError(f"{name!r} is not a {architecture}: it lacks {missing[0]}")
    return model


class DetrDinov2(Encoder):
    """Pixels to one scene row and the best objects' rows.

    A row is [class token | pooled patches | query | class probabilities | geometry]. The scene
    fills the first two parts, with the whole photo as its box; an object fills all but the first.
    """

    cell_edges: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.detector = _pretrained("DetrForObjectDetection", config.detector)
        self.scene = _pretrained("Dinov2Model", config.scene)
        detector, scene = self.detector.config, self.scene.config
        self.label_names = tuple(detector.id2label[label] for label in range(detector.num_labels))
        appearance_width = 2 * scene.hidden_size + detector.d_model
        self.feature_width = appearance_width + detector.num_labels + GEOMETRY_WIDTH
        cells = config.scene_size // scene.patch_size
        self.normalise = Normalise(config)
        self.register_buffer("cell_edges", torch.linspace(0, 1, cells + 1))
        self.eval()

    def forward(self, pixels: Tensor) -> Encoding:
        """Encode uint8 pixels [B, S, S, 3]."""
        image = self.normalise(pixels)
        small = functional.interpolate(image, size=self.config.scene_size, mode="bilinear")
        tokens = self.scene(pixel_values=small).last_hidden_state  # [B, 1+P, C]
        patches = tokens[:, 1:]

        found = self.detector(pixel_values=image)
        probabilities = found.logits.softmax(-1)[..., :-1]  # [B, Q, K]; the last is "no object"
        scores, chosen = probabilities.amax(-1).topk(self.config.objects)  # [B, n]

        def of_chosen(per_query: Tensor) -> Tensor:
            return per_query.gather(1, chosen[..., None].expand(-1, -1, per_query.shape[-1]))

        probabilities = of_chosen(probabilities)
        centre, size = of_chosen(found.pred_boxes).split(2, dim=-1)
        boxes = torch.cat([centre - size / 2, centre + size / 2], dim=-1).clamp(0, 1)
        objects = torch.cat(
            [
                _appearance(self._pooling_weights(boxes) @ patches),
                _appearance(of_chosen(found.last_hidden_state)),
                probabilities,
                box_geometry(boxes),
            ],
            dim=-1,
        )
        scene = torch.cat([_appearance(tokens[:, 0]), _appearance(patches.mean(1))], dim=-1)

        token_width = tokens.shape[-1]
        objects = functional.pad(objects, (token_width, 0))
        scene = functional.pad(scene, (0, objects.shape[-1] - scene.shape[-1]))
        features = torch.cat([scene[:, None], objects], dim=1)
        mask = functional.pad(scores, (1, 0), value=1.0) >= self.config.score_threshold
        return Encoding(features, mask, boxes, probabilities.argmax(-1), scores)

    def _pooling_weights(self, boxes: Tensor) -> Tensor:
        """Each patch's share of each box [B, n, P]: continuous in the box, unlike a hard crop."""

        def shares(low: Tensor, high: Tensor) -> Tensor:
            covered = high.minimum(self.cell_edges[1:]) - low.maximum(self.cell_edges[:-1])
            covered = covered.relu()
            return covered / covered.sum(-1, keepdim=True).clamp(1e-4, 2.0)

        left, top, right, bottom = boxes.split(1, dim=-1)
        return (shares(top, bottom)[..., :, None] * shares(left, right)[..., None, :]).flatten(2)
