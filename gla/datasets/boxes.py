"""Reading COCO's JSON files of boxes."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gla.core.files import read_json
from gla.datasets.coco import check_listed, expecting
from gla.datasets.images import CaptionedImage
from gla.datasets.names import ImageId
from gla.errors import GlaError

BACKGROUND = "__background__"  # torchvision's name for class 0


class Box(NamedTuple):
    label: int
    corners: tuple[float, float, float, float]  # left, top, right, bottom as fractions


class Instances(NamedTuple):
    images: list[CaptionedImage]  # with no captions
    label_names: tuple[str, ...]
    boxes: dict[ImageId, list[Box]]
    crowds: dict[ImageId, list[Box]]  # each around many objects of its class


def read_instances(path: Path, label_names: tuple[str, ...] | None = None) -> Instances:
    """Categories are matched to a detector's labels by name, or else follow the background."""
    document = read_json(path, GlaError)
    boxes: dict[ImageId, list[Box]] = defaultdict(list)
    crowds: dict[ImageId, list[Box]] = defaultdict(list)
    with expecting(path, "boxes") as entries:
        sizes = {i["id"]: (i["width"], i["height"]) for i in entries(document, "images")}
        files = {i["id"]: i.get("file_name") for i in entries(document, "images")}
        names = {category["id"]: category["name"] for category in entries(document, "categories")}
        if label_names is None:
            label_names = (BACKGROUND, *dict.fromkeys(map(str, names.values())))
        for annotation in entries(document, "annotations"):
            image_id, name = annotation["image_id"], str(names[annotation["category_id"]])
            check_listed(image_id, image_id in sizes)
            if name not in label_names:
                raise GlaError(f"{path}: the detector has no class named {name!r}")
            x, y, box_width, box_height = annotation["bbox"]
            width, height = sizes[image_id]
            corners = (x / width, y / height, (x + box_width) / width, (y + box_height) / height)
            if min(box_width, box_height) < 0 or not all(map(math.isfinite, corners)):
                raise GlaError(f"{path}: image {image_id!r} has the box {annotation['bbox']}")
            box = Box(label_names.index(name), corners)
            (crowds if annotation.get("iscrowd") else boxes)[image_id].append(box)
    images = [CaptionedImage(image_id, file_name, []) for image_id, file_name in files.items()]
    return Instances(images, label_names, dict(boxes), dict(crowds))


def read_boxes(path: Path, label_names: tuple[str, ...]) -> dict[ImageId, list[Box]]:
    return read_instances(path, label_names).boxes
