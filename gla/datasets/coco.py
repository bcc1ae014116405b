"""COCO's JSON files of captions and of boxes, and Karpathy's split files."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gla.core.files import read_json
from gla.datasets.images import CaptionedImage, ImageId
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


def coco_images(path: Path, document: Mapping[str, Any]) -> list[CaptionedImage]:
    images: dict[ImageId, CaptionedImage] = {}
    with _entries(path, document, "captions") as entries:
        is_coco = "annotations" in document or not any("sentences" in i for i in document["images"])
        for image in map(_coco_image if is_coco else _karpathy_image, entries("images")):
            if images.setdefault(image.id, image) is not image:
                raise ValueError(f"two entries of 'images' have the same id, {image.id!r}")
        for annotation in entries("annotations") if is_coco else ():
            _image_of(annotation, images).texts.append(_text(annotation["caption"]))
    return list(images.values())


def read_instances(path: Path, label_names: tuple[str, ...] | None = None) -> Instances:
    """Categories are matched to a detector's labels by name, or else follow the background."""
    with _entries(path, read_json(path, GlaError), "boxes") as entries:
        sizes = {image["id"]: (image["width"], image["height"]) for image in entries("images")}
        names = {category["id"]: str(category["name"]) for category in entries("categories")}
        label_names = label_names or (BACKGROUND, *dict.fromkeys(names.values()))
        images = {image.id: image for image in map(_coco_image, entries("images"))}
        found = Instances(list(images.values()), label_names, {}, {})
        for annotation in entries("annotations"):
            if (name := names[annotation["category_id"]]) not in label_names:
                raise GlaError(f"{path}: the detector has no class named {name!r}")
            x, y, box_width, box_height = annotation["bbox"]
            width, height = _image_of(annotation, sizes)
            corners = (x / width, y / height, (x + box_width) / width, (y + box_height) / height)
            if min(box_width, box_height) < 0 or not all(map(math.isfinite, corners)):
                raise ValueError(f"the box is {annotation['bbox']}")
            kind = found.crowds if annotation.get("iscrowd") else found.boxes
            box = Box(label_names.index(name), corners)
            kind.setdefault(annotation["image_id"], []).append(box)
    return found


def _coco_image(entry: Any) -> CaptionedImage:
    return CaptionedImage(entry["id"], entry.get("file_name"), [])


def _karpathy_image(entry: Any) -> CaptionedImage:
    """The Flickr files have no cocoid and no filepath."""
    image_id = entry.get("cocoid", entry.get("imgid", entry["filename"]))
    texts = [_text(s["raw"] if "raw" in s else " ".join(s["tokens"])) for s in entry["sentences"]]
    subfolder = str(entry.get("filepath") or "")
    return CaptionedImage(image_id, entry["filename"], [], texts, subfolder, str(entry["split"]))


def _text(caption: object) -> str:
    if not isinstance(caption, str):
        raise TypeError(f"the caption is {caption!r:.40}, not text")
    return caption


def _image_of(annotation: Any, images: Mapping[ImageId, Any]) -> Any:
    if (image_id := annotation["image_id"]) not in images:
        raise ValueError(f"it is of image {image_id!r}, which 'images' lacks")
    return images[image_id]


@contextlib.contextmanager
def _entries(path: Path, document: Any, content: str) -> Iterator[Callable[[str], Iterable[Any]]]:
    """Yields a way to walk one of the document's lists, so that a fault names its entry."""
    place = ""

    def entries(name: str) -> Iterable[Any]:
        nonlocal place
        for index, entry in enumerate(document[name]):
            place = f"{name}[{index}]: "
            yield entry
        place = ""

    try:
        yield entries
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as cause:
        why = f"{cause} is missing" if isinstance(cause, KeyError) else cause
        raise GlaError(f"{path}: not a COCO file of {content}: {place}{why}") from cause
