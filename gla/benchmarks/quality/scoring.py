"""What is scored: the references, and a bundle's captions or those of a results file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from gla.benchmarks.quality.metrics import RESAMPLES
from gla.datasets import TEST_SPLITS, CaptionedImage, ImageId, photo_files, read_captions
from gla.datasets.images import Names
from gla.datasets.predictions import read_predictions
from gla.errors import GlaError
from gla.runtime.captioner import BundleCaptioner

LONGEST_CAPTION = 5000  # characters; ROUGE-L and METEOR cost the product of two lengths
INTERVALS = f"Intervals hold 95% of {RESAMPLES:,} bootstrap resamples of the photos."
TERMS = {
    "BLEU-n": "The share of a caption's runs of 1 to n words that a reference has too.",
    "METEOR": "Words in common with a reference, counting stems, synonyms and their order.",
    "ROUGE-L": "The longest sequence of words that a caption and a reference have in common.",
    "CIDEr": "Runs of words in common with the references, the rarer ones counting for more.",
    "95% interval": "How far a score may move with another sample of as many photos.",
}


class Candidate(NamedTuple):
    caption: str
    keywords: Sequence[str] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class Candidates:
    captions: dict[ImageId, Candidate]
    failures: Sequence[str] = ()  # why each photo that could not be read has no caption


def read_references(path: Path, splits: Sequence[str] = (), **columns: Any) -> list[CaptionedImage]:
    images = read_captions(path, splits, TEST_SPLITS, **columns)
    for image in images:
        _check_length(max(image.texts, key=len), f"{path}: image {image.id!r}")
    return images


def read_results(path: Path, images: Sequence[CaptionedImage]) -> Candidates:
    """A COCO results file or a table. A row of JSON may also have keywords and a confidence."""
    ids = {str(image.id): image.id for image in images}
    files = Names(str(image.id) for image in images if image.id == image.file_name)
    captions: dict[ImageId, Candidate] = {}
    for place, photo, text, entry in read_predictions(path):
        found = [ids[str(photo)]] if str(photo) in ids else files.meant_by(photo)
        if len(found) != 1:
            raise GlaError(
                f"{place} is of image {photo!r}, which has no reference caption; check --captions, "
                "for a Karpathy file --split, and that no two photos end in that number"
            )
        if (image_id := found[0]) in captions:
            raise GlaError(f"{place} is a second caption of image {image_id!r}; keep one for each")
        _check_length(text, place)
        keywords, confidence = entry.get("keywords") or [], entry.get("confidence")
        if not isinstance(keywords, list) or not all(isinstance(word, str) for word in keywords):
            raise GlaError(f"{place} has the keywords {keywords!r:.40}, not a list of words")
        if confidence is not None and not (
            type(confidence) in (int, float) and 0 <= confidence <= 1
        ):
            raise GlaError(f"{place} has the confidence {confidence!r:.40}, not one from 0 to 1")
        captions[image_id] = Candidate(text, keywords, confidence)
    return Candidates(captions)


def present_photos(
    images: Sequence[CaptionedImage], captions: Path, folder: Path
) -> dict[ImageId, Path]:
    """A folder may hold a sample of the photos that a captions file lists."""
    files = photo_files(images, captions, folder)
    found = {image.id: file for image, file in zip(images, files, strict=True) if file.exists()}
    if not found:
        raise GlaError(f"none of the photos of {captions} is there, such as {files[0]}")
    return found


def caption_photos(
    captioner: BundleCaptioner, photos: dict[ImageId, Path], search: Mapping[str, Any]
) -> Candidates:
    captions: dict[ImageId, Candidate] = {}
    failures: list[str] = []
    results = captioner.caption_iter(photos.values(), **search)
    with tqdm(results, "captioning", len(photos), leave=False, unit="photo", disable=None) as bar:
        for image_id, result in zip(photos, bar, strict=True):
            if result.error:
                failures.append(str(result.error))
            else:
                captions[image_id] = Candidate(result.text, result.keywords, result.confidence)
    if not captions:
        raise GlaError(f"no photo could be captioned, such as {failures[0]}")
    return Candidates(captions, failures)


def _check_length(caption: str, place: str) -> None:
    if len(caption) > LONGEST_CAPTION:
        raise GlaError(
            f"{place} has a caption of {len(caption):,} characters; the most is {LONGEST_CAPTION:,}"
        )
