"""A run's data files, read and split."""

from dataclasses import dataclass, fields
from pathlib import Path

from gla.core.files import key_of, read_lines
from gla.core.words import split_words
from gla.datasets import CaptionedImage, photo_files, read_captions
from gla.errors import GlaError

MOST_HELD_OUT = 1000


@dataclass(frozen=True)
class Data:
    photos: tuple[Path, Path] | None  # the captions file and the folder
    layouts: tuple[Path, Path] | None  # the captions file and the boxes file
    splits: tuple[str, ...] = ()  # of the photos' Karpathy file; none means train and restval
    photo_column: str | None = None
    caption_column: str | None = None
    photo_boxes: Path | None = None
    texts: tuple[Path, ...] = ()
    nouns: Path | None = None
    hold_out: float = 0.0  # the share of the photos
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


@dataclass(frozen=True)
class Corpus:
    data: Data
    photos: Photos
    held_out: Photos
    layouts: list[CaptionedImage]
    texts: list[CaptionedImage]
    nouns: list[str]

    @property
    def images(self) -> list[CaptionedImage]:
        """All that is trained on."""
        return self.photos.images + self.layouts + self.texts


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
        data,
        part(False),
        part(True),
        read_captions(data.layouts[0]) if data.layouts else [],
        [image for path in data.texts for image in read_captions(path, with_photos=False)],
        _read_nouns(data.nouns) if data.nouns else [],
    )


def at_most(images: list[CaptionedImage], count: int | None) -> list[CaptionedImage]:
    """Those with the most captions, since encoding a photo costs the same however many it has."""
    if count is None:
        return images
    ranked = sorted(images, key=lambda image: (-len(image.captions), key_of(image.file_name)))
    chosen = {image.id for image in ranked[:count]}
    return [image for image in images if image.id in chosen]


def held_out_names(images: list[CaptionedImage], share: float) -> set[str | None]:
    """By name, so that the order of the rows and a change of seed hold out the same photos."""
    shuffled = sorted({image.file_name for image in images}, key=key_of)
    return set(shuffled[: min(int(share * len(shuffled)), MOST_HELD_OUT)])


def _read_nouns(path: Path) -> list[str]:
    nouns = []
    for number, line in read_lines(path, GlaError):
        if len(words := split_words(line)) != 1:
            raise GlaError(f"{path}: line {number} is {line!r:.40}; give one word a line")
        nouns += words
    return list(dict.fromkeys(nouns))
