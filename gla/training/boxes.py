"""Reading COCO's JSON files of boxes."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gla.core.files import read_json
from gla.errors import GlaError
from gla.training.caption_files import ImageId
from gla.training.caption_files.coco import check_listed, expecting


class Box(NamedTuple):
    label: int
    corners: tuple[float, float, float, float]  # left, top, right, bottom as fractions


def read_boxes(path: Path, label_names: tuple[str, ...]) -> dict[ImageId, list[Box]]:
    """Each image's boxes. Categories are matched to the detector's labels by name."""
    document = read_json(path, GlaError)
    boxes = defaultdict(list)
    with expecting(path, "boxes") as entries:
        sizes = {i["id"]: (i["width"], i["height"]) for i in entries(document, "images")}
        names = {category["id"]: category["name"] for category in entries(document, "categories")}
        for annotation in entries(document, "annotations"):
            image_id, name = annotation["image_id"], names[annotation["category_id"]]
            check_listed(image_id, image_id in sizes)
            if name not in label_names:
                raise GlaError(f"{path}: the detector has no class named {name!r}")
            x, y, box_width, box_height = annotation["bbox"]
            width, height = sizes[image_id]
            corners = (x / width, y / height, (x + box_width) / width, (y + box_height) / height)
            if min(box_width, box_height) < 0 or not all(map(math.isfinite, corners)):
                raise GlaError(f"{path}: image {image_id!r} has the box {annotation['bbox']}")
            if not annotation.get("iscrowd"):
                boxes[image_id].append(Box(label_names.index(name), corners))
    return dict(boxes)
