"""Reading captions and boxes from the files that people keep them in."""

from gla.datasets.captions import read_captions
from gla.datasets.images import CaptionedImage, ImageId, photo_files
from gla.datasets.splits import TEST_SPLITS

__all__ = ["TEST_SPLITS", "CaptionedImage", "ImageId", "photo_files", "read_captions"]
