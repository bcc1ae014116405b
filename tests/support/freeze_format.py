"""Writes the tiny checkpoint and bundle of a new format version. Old ones are never rewritten.

Run as: python -m tests.support.freeze_format tests/data/format-N
"""

import contextlib
import sys
from pathlib import Path

import torch
import transformers

import gla
from gla.core.files import write_json
from gla.core.folded import MATRIX_TYPES
from gla.export.exporter import export_checkpoint
from gla.model.checkpoint import Checkpoint, save_checkpoint
from gla.model.encoders.base import EncoderConfig
from tests.support.pictures import pictures
from tests.support.tiny import LABELS, make_decoder


def save_encoder(folder):
    """A one-layer DETR and DINOv2, scaled so that distinct scores straddle the threshold."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", out_features=["stage1"]
    )
    detector = transformers.DetrForObjectDetection(
        transformers.DetrConfig(
            backbone_config=backbone,
            d_model=16,
            num_queries=14,
            encoder_layers=1,
            decoder_layers=1,
            encoder_ffn_dim=16,
            decoder_ffn_dim=16,
            encoder_attention_heads=2,
            decoder_attention_heads=2,
            id2label=dict(enumerate(LABELS)),
        )
    )
    scene = transformers.Dinov2Model(
        transformers.Dinov2Config(
            hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=40, patch_size=8
        )
    )
    with torch.no_grad():
        for weight in (*detector.parameters(), *scene.parameters()):
            if weight.ndim > 1:
                weight.normal_(std=1.5 * weight[0].numel() ** -0.5)
        detector.model.query_position_embeddings.weight.normal_(std=3)
        detector.class_labels_classifier.weight *= 0.52
    detector.save_pretrained(folder / "detector")
    scene.save_pretrained(folder / "scene")
    return EncoderConfig(
        detector=str(folder / "detector"), scene=str(folder / "scene"), image_size=48, scene_size=32
    )


def main(folder):
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        decoder, vocabulary = make_decoder()
        decoder.output.bias.data[vocabulary.end] -= 2.5  # for longer captions
        save_checkpoint(Checkpoint(save_encoder(Path()), decoder, vocabulary), Path("checkpoint"))
        for precision in MATRIX_TYPES:
            export_checkpoint(Path("checkpoint"), Path(f"bundle-{precision}"), precision=precision)
        captions = gla.Captioner("bundle-fp32", "cpu").caption(pictures(6, size=(48, 48)))
        write_json(Path("captions.json"), [{"text": c.text, "score": c.score} for c in captions])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
