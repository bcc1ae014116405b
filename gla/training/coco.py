"""Reading COCO's JSON files of captions and of boxes."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gla.errors import GlaError
from gla.files import read_json
from gla.training.words import split_words

ImageId: TypeAlias = int | str


@dataclass(frozen=True)
class CaptionedImage:
    id: ImageId
    file_name: str | None
    captions: list[list[str]]  # each as words


class Box(NamedTuple):
    label: int
    corners: tuple[float, float, float, float]  # left, top, right, bottom as fractions


def read_captions(path: Path) -> list[CaptionedImage]:
    """The images that have at least one caption, in the file's order."""
    document = read_json(path, GlaError)
    with _expecting(path, "captions"):
        images = {
            image["id"]: CaptionedImage(image["id"], image.get("file_name"), [])
            for image in document["images"]
        }
        if len(images) != len(document["images"]):
            raise GlaError(f"{path}: two entries of 'images' have the same id")
        for annotation in document["annotations"]:
            _check_listed(path, annotation["image_id"], annotation["image_id"] in images)
            if words := split_words(annotation["caption"]):
                images[annotation["image_id"]].captions.append(words)
    captioned = [image for image in images.values() if image.captions]
    if not captioned:
        raise GlaError(f"{path}: there is no caption in it")
    return captioned


def read_boxes(path: Path, label_names: tuple[str, ...]) -> dict[ImageId, list[Box]]:
    """Each image's boxes. Categories are matched to the detector's labels by name."""
    document = read_json(path, GlaError)
    boxes = defaultdict(list)
    with _expecting(path, "boxes"):
        sizes = {image["id"]: (image["width"], image["height"]) for image in document["images"]}
        names = {category["id"]: category["name"] for category in document["categories"]}
        for annotation in document["annotations"]:
            image_id, name = annotation["image_id"], names[annotation["category_id"]]
            _check_listed(path, image_id, image_id in sizes)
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


def _check_listed(path: Path, image_id: ImageId, is_listed: bool) -> None:
    if not is_listed:
        raise GlaError(f"{path}: an annotation is of image {image_id!r}, which 'images' lacks")


@contextlib.contextmanager
def _expecting(path: Path, content: str) -> Iterator[None]:
    try:
        yield
    except KeyError as cause:
        raise GlaError(f"{path}: not a COCO file of {content}: {cause} is missing") from cause
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as cause:
        raise GlaError(f"{path}: not a COCO file of {content}: {cause}") from cause
