"""Reading COCO's JSON files of captions and of boxes, and Karpathy's split files."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gla.core.files import read_json
from gla.core.words import split_words
from gla.errors import GlaError

ImageId: TypeAlias = int | str
TRAINING_SPLITS, TEST_SPLITS = ("train", "restval"), ("test",)


@dataclass(frozen=True)
class CaptionedImage:
    id: ImageId
    file_name: str | None
    captions: list[list[str]]  # each as words
    texts: list[str] = field(default_factory=list)  # each as written
    subfolder: str = ""

    def add(self, text: object) -> None:
        if not isinstance(text, str):
            raise TypeError(f"the caption is {text!r:.40}, not text")
        if words := split_words(text):
            self.captions.append(words)
            self.texts.append(text)


class Box(NamedTuple):
    label: int
    corners: tuple[float, float, float, float]  # left, top, right, bottom as fractions


def read_captions(
    path: Path, splits: Sequence[str] = (), usual_splits: Sequence[str] = TRAINING_SPLITS
) -> list[CaptionedImage]:
    """The images that have at least one caption, in the file's order.

    Of a Karpathy file these are the images of `splits`, or if none is named, of `usual_splits`.
    """
    document = read_json(path, GlaError)
    with _expecting(path, "captions") as entries:
        if not isinstance(document, dict):
            raise TypeError("it should be an object that holds 'images'")
        if "annotations" not in document and any("sentences" in i for i in document["images"]):
            images = _karpathy_images(path, document, splits, usual_splits)
        elif splits:
            raise GlaError(f"{path}: only a Karpathy split file has splits to choose from")
        else:
            images = {}
            for image in entries(document, "images"):
                _add_image(images, CaptionedImage(image["id"], image.get("file_name"), []))
            for annotation in entries(document, "annotations"):
                _check_listed(annotation["image_id"], annotation["image_id"] in images)
                images[annotation["image_id"]].add(annotation["caption"])
    captioned = [image for image in images.values() if image.captions]
    if not captioned:
        raise GlaError(f"{path}: there is no caption in it")
    return captioned


def photo_files(images: Sequence[CaptionedImage], captions: Path, folder: Path) -> list[Path]:
    """A Karpathy file's subfolders are followed where they exist, so one flat folder works too."""
    for image in images:
        if not isinstance(image.file_name, str) or "\0" in image.file_name:
            raise GlaError(f"{captions}: image {image.id!r} has no valid file_name")
    subfolders = {name for name in {i.subfolder for i in images} if (folder / name).is_dir()}
    return [
        folder / (image.subfolder if image.subfolder in subfolders else "") / str(image.file_name)
        for image in images
    ]


def read_boxes(path: Path, label_names: tuple[str, ...]) -> dict[ImageId, list[Box]]:
    """Each image's boxes. Categories are matched to the detector's labels by name."""
    document = read_json(path, GlaError)
    boxes = defaultdict(list)
    with _expecting(path, "boxes") as entries:
        sizes = {i["id"]: (i["width"], i["height"]) for i in entries(document, "images")}
        names = {category["id"]: category["name"] for category in entries(document, "categories")}
        for annotation in entries(document, "annotations"):
            image_id, name = annotation["image_id"], names[annotation["category_id"]]
            _check_listed(image_id, image_id in sizes)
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


def _karpathy_images(
    path: Path, document: Any, named: Sequence[str], usual: Sequence[str]
) -> dict[ImageId, CaptionedImage]:
    images: dict[ImageId, CaptionedImage] = {}
    found = set()
    with _expecting(path, "captions", "Karpathy split") as entries:
        for entry in entries(document, "images"):
            found.add(split := str(entry["split"]))
            if split in (named or usual):
                # The Flickr files have no cocoid and no filepath.
                image_id = entry.get("cocoid", entry.get("imgid", entry["filename"]))
                subfolder = str(entry.get("filepath") or "")
                image = CaptionedImage(image_id, entry["filename"], [], subfolder=subfolder)
                for sentence in entry["sentences"]:
                    image.add(
                        sentence["raw"] if "raw" in sentence else " ".join(sentence["tokens"])
                    )
                _add_image(images, image)
    if absent := [split for split in named or (() if images else usual) if split not in found]:
        names = ", ".join(sorted(found))
        raise GlaError(f"{path}: no image is in the split {absent[0]!r}; choose from {names}")
    return images


def _add_image(images: dict[ImageId, CaptionedImage], image: CaptionedImage) -> None:
    if images.setdefault(image.id, image) is not image:
        raise ValueError(f"two entries of 'images' have the same id, {image.id!r}")


def _check_listed(image_id: ImageId, is_listed: bool) -> None:
    if not is_listed:
        raise ValueError(f"an annotation is of image {image_id!r}, which 'images' lacks")


@contextlib.contextmanager
def _expecting(
    path: Path, content: str, kind: str = "COCO"
) -> Iterator[Callable[[Any, str], Iterable[Any]]]:
    """Yields a way to walk one of the document's lists, so that a fault names its entry."""
    place = ""

    def entries(document: Any, name: str) -> Iterable[Any]:
        nonlocal place
        for index, entry in enumerate(document[name]):
            place = f"{name}[{index}]: "
            yield entry
        place = ""

    try:
        yield entries
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as cause:
        why = f"{cause} is missing" if isinstance(cause, KeyError) else cause
        raise GlaError(f"{path}: not a {kind} file of {content}: {place}{why}") from cause
