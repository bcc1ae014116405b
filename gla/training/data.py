"""A run's data files, read and split."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gla.core.files import key_of, read_lines
from gla.core.vocabulary import Vocabulary
from gla.core.words import Speller, split_words
from gla.datasets import CaptionedImage, photo_files, read_captions
from gla.errors import GlaError

MOST_HELD_OUT = 1000


@dataclass(frozen=True, kw_only=True)
class Data:
    photos: tuple[Path, Path] | None = None  # the file of captions or boxes, and the folder
    layouts: tuple[Path, Path] | None = None  # the captions file and the boxes file
    splits: tuple[str, ...] = ()  # of the photos' Karpathy file; none means train and restval
    photo_column: str | None = None
    caption_column: str | None = None
    photo_boxes: Path | None = None
    texts: tuple[Path, ...] = ()
    nouns: Path | None = None
    subjects: tuple[Path, Path] | None = None  # the file of names and the folder
    hold_out: float = 0.0  # the fraction of the photos
    most_photos: int | None = None

    @property
    def columns(self) -> dict[str, Any]:
        return {"photo_column": self.photo_column, "caption_column": self.caption_column}

    def paths(self) -> list[Path | None]:
        groups = (self.photos, self.layouts, self.subjects, self.texts)
        return [self.photo_boxes, self.nouns, *(path for group in groups for path in group or ())]


class Photos(NamedTuple):
    images: list[CaptionedImage]
    files: list[Path]


@dataclass(frozen=True, kw_only=True)
class Corpus:
    data: Data
    photos: Photos
    held_out: Photos
    layouts: list[CaptionedImage]
    texts: list[CaptionedImage]
    nouns: list[str]  # as they were written
    subjects: dict[Path, list[str]]  # photos, each with the names that count for its subject

    @property
    def images(self) -> list[CaptionedImage]:
        """All that is trained on."""
        return self.photos.images + self.layouts + self.texts

    def spell_for(self, vocabulary: Vocabulary) -> None:
        """A trained model's words keep its spelling, and new ones that of the captions."""
        images = [*self.images, *self.held_out.images]
        speller = Speller(vocabulary, [*(t for i in images for t in i.texts), *self.nouns])
        for image in images:
            image.captions[:] = map(speller.words, image.texts)
        self.nouns[:] = dict.fromkeys(word for noun in self.nouns for word in speller.words(noun))

    def unknown_words(self, vocabulary: Vocabulary) -> list[str]:
        """The commonest first."""
        counts = Counter(word for image in self.images for c in image.captions for word in c)
        return sorted(counts.keys() - set(vocabulary.words), key=lambda word: (-counts[word], word))


def read_corpus(data: Data) -> Corpus:
    photos = held_out = Photos([], [])
    if data.photos:
        images = read_captions(data.photos[0], data.splits, **data.columns)
        photos, held_out = split_photos(images, data)
    return Corpus(
        data=data,
        photos=photos,
        held_out=held_out,
        layouts=read_captions(data.layouts[0]) if data.layouts else [],
        texts=[image for path in data.texts for image in read_captions(path, with_photos=False)],
        nouns=_read_nouns(data.nouns) if data.nouns else [],
        subjects=_read_subjects(*data.subjects) if data.subjects else {},
    )


def at_most(images: list[CaptionedImage], count: int | None) -> list[CaptionedImage]:
    """Those with the most captions, since encoding a photo costs the same however many it has."""
    if count is None:
        return images
    ranked = sorted(images, key=lambda image: (-len(image.captions), key_of(image.file_name)))
    chosen = {image.id for image in ranked[:count]}
    return [image for image in images if image.id in chosen]


def split_photos(images: list[CaptionedImage], data: Data) -> list[Photos]:
    """Those to train on, and those held out: by name, so that no order or seed changes which."""
    assert data.photos
    images = at_most(images, data.most_photos)
    shuffled = sorted({image.file_name for image in images}, key=key_of)
    held = set(shuffled[: min(int(data.hold_out * len(shuffled)), MOST_HELD_OUT)])
    parts = ([i for i in images if (i.file_name in held) == is_held] for is_held in (False, True))
    return [Photos(part, photo_files(part, *data.photos)) for part in parts]


def _read_subjects(path: Path, folder: Path) -> dict[Path, list[str]]:
    images = read_captions(path)
    return dict(zip(photo_files(images, path, folder), (i.texts for i in images), strict=True))


def _read_nouns(path: Path) -> list[str]:
    nouns = []
    for number, line in read_lines(path, GlaError):
        if len(line.split()) != 1 or not split_words(line):
            raise GlaError(f"{path}: line {number} is {line!r:.40}; give one word a line")
        nouns.append(line.strip())
    return nouns
