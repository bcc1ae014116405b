"""COCO's JSON files of captions, and Karpathy's split files."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gla.datasets.images import CaptionedImage
from gla.datasets.names import ImageId
from gla.datasets.splits import Splits
from gla.errors import GlaError


def coco_images(path: Path, document: Mapping[str, Any], splits: Splits) -> list[CaptionedImage]:
    images: dict[ImageId, CaptionedImage] = {}
    with expecting(path, "captions") as entries:
        if "annotations" not in document and any("sentences" in i for i in document["images"]):
            return _karpathy_images(path, document, splits)
        splits.refuse(path)
        for image in entries(document, "images"):
            _add_image(images, CaptionedImage(image["id"], image.get("file_name"), []))
        for annotation in entries(document, "annotations"):
            check_listed(annotation["image_id"], annotation["image_id"] in images)
            images[annotation["image_id"]].texts.append(_text(annotation["caption"]))
    return list(images.values())


def _karpathy_images(path: Path, document: Any, splits: Splits) -> list[CaptionedImage]:
    images: dict[ImageId, CaptionedImage] = {}
    with expecting(path, "captions", "Karpathy split") as entries:
        split_names = [entry["split"] for entry in entries(document, "images")]
        wanted = set(splits.choose(path, range(len(split_names)), split_names))
        for index, entry in enumerate(entries(document, "images")):
            if index in wanted:
                # The Flickr files have no cocoid and no filepath.
                image_id = entry.get("cocoid", entry.get("imgid", entry["filename"]))
                subfolder = str(entry.get("filepath") or "")
                texts = [
                    _text(sentence["raw"] if "raw" in sentence else " ".join(sentence["tokens"]))
                    for sentence in entry["sentences"]
                ]
                image = CaptionedImage(image_id, entry["filename"], [], texts, subfolder)
                _add_image(images, image)
    return list(images.values())


def _text(caption: object) -> str:
    if not isinstance(caption, str):
        raise TypeError(f"the caption is {caption!r:.40}, not text")
    return caption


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
