"""A run's data files, read and split."""

from dataclasses import dataclass, fields
from pathlib import Path

from gla.core.files import key_of, read_lines
from gla.core.vocabulary import Vocabulary
from gla.core.words import Speller, split_words
from gla.datasets import CaptionedImage, photo_files, read_captions
from gla.errors import GlaError

MOST_HELD_OUT = 1000


@dataclass(frozen=True, kw_only=True)
class Data:
    photos: tuple[Path, Path] | None = None  # the captions file and the folder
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

    def paths(self) -> list[object]:
        """Every input, among other values."""
        values = [getattr(self, field.name) for field in fields(self)]
        return [
            part for value in values for part in (value if isinstance(value, tuple) else [value])
        ]


@dataclass(frozen=True)
class Photos:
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


def read_corpus(data: Data) -> Corpus:
    images, files = [], []
    if data.photos:
        columns = {"photo_column": data.photo_column, "caption_column": data.caption_column}
        images = read_captions(data.photos[0], data.splits, **columns)  # type: ignore[arg-type]
        images = at_most(images, data.most_photos)
        files = photo_files(images, *data.photos)
    held = held_out_names(images, data.hold_out)

    def part(is_held: bool) -> Photos:
        chosen = [i for i, image in enumerate(images) if (image.file_name in held) == is_held]
        return Photos([images[i] for i in chosen], [files[i] for i in chosen])

    return Corpus(
        data=data,
        photos=part(False),
        held_out=part(True),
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


def held_out_names(images: list[CaptionedImage], fraction: float) -> set[str | None]:
    """By name, so that the order of the rows and a change of seed hold out the same photos."""
    shuffled = sorted({image.file_name for image in images}, key=key_of)
    return set(shuffled[: min(int(fraction * len(shuffled)), MOST_HELD_OUT)])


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
