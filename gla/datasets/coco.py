"""COCO's JSON files of captions, and Karpathy's split files."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gla.datasets.images import CaptionedImage, ImageId
from gla.errors import GlaError

TRAINING_SPLITS, TEST_SPLITS = ("train", "restval"), ("test",)


def coco_images(
    path: Path, document: Any, splits: Sequence[str], usual_splits: Sequence[str]
) -> list[CaptionedImage]:
    with expecting(path, "captions") as entries:
        if not isinstance(document, dict):
            raise TypeError("it should be an object that holds 'images'")
        if "annotations" not in document and any("sentences" in i for i in document["images"]):
            return list(_karpathy_images(path, document, splits, usual_splits).values())
        refuse_splits(path, splits)
        images: dict[ImageId, CaptionedImage] = {}
        for image in entries(document, "images"):
            _add_image(images, CaptionedImage(image["id"], image.get("file_name"), []))
        for annotation in entries(document, "annotations"):
            check_listed(annotation["image_id"], annotation["image_id"] in images)
            images[annotation["image_id"]].add(annotation["caption"])
    return list(images.values())


def _karpathy_images(
    path: Path, document: Any, named: Sequence[str], usual: Sequence[str]
) -> dict[ImageId, CaptionedImage]:
    images: dict[ImageId, CaptionedImage] = {}
    found = set()
    with expecting(path, "captions", "Karpathy split") as entries:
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
    check_splits(path, named or (() if images else usual), found)
    return images


def check_splits(path: Path, wanted: Sequence[str], found: set[str]) -> None:
    if absent := [split for split in wanted if split not in found]:
        names = ", ".join(sorted(found))
        raise GlaError(f"{path}: no image is in the split {absent[0]!r}; choose from {names}")


def refuse_splits(path: Path, named: Sequence[str]) -> None:
    if named:
        raise GlaError(
            f"{path}: only a Karpathy split file has splits to choose from, or a table with a "
            "column named split"
        )


def _add_image(images: dict[ImageId, CaptionedImage], image: CaptionedImage) -> None:
    if images.setdefault(image.id, image) is not image:
        raise ValueError(f"two entries of 'images' have the same id, {image.id!r}")


def check_listed(image_id: ImageId, is_listed: bool) -> None:
    if not is_listed:
        raise ValueError(f"an annotation is of image {image_id!r}, which 'images' lacks")


@contextlib.contextmanager
def expecting(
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
