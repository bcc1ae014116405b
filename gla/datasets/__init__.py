"""Reading captions from the files that people keep them in. Nothing here imports torch."""

from gla.datasets.coco import TEST_SPLITS, TRAINING_SPLITS
from gla.datasets.images import CaptionedImage, ImageId, photo_files
from gla.datasets.captions import read_captions

__all__ = [
    "TEST_SPLITS",
    "TRAINING_SPLITS",
    "CaptionedImage",
    "ImageId",
    "photo_files",
    "read_captions",
]
