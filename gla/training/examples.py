"""Captions of photos and of layouts, served as augmented batches."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gla.core.vocabulary import Vocabulary
from gla.training.coco import CaptionedImage
from gla.training.feature_cache import PhotoFeatures
from gla.training.layouts import Layouts, find_lookalikes

MOST_WORDS = 40  # of a caption; the rest, and its end, are not learnt
# Blanking appearance makes classes and boxes matter, which is what layouts teach.
BLANK_PHOTO_RATE = 0.1
BLANK_OBJECT_RATE = 0.3
BORROW_RATE = 0.75


class Batch(NamedTuple):
    features: Tensor  # [B, F, D]
    mask: Tensor  # [B, F]
    tokens: Tensor  # [B, 1+T] start, words, end, then -1; the longest caption first


class Examples:
    """Images are numbered photos first, then layouts; captions likewise.

    The first `appearance_width` columns of a row are blanked at random; 0 turns that off.
    """

    def __init__(
        self,
        images: Sequence[CaptionedImage],
        photos: PhotoFeatures,
        layouts: Layouts | None,
        vocabulary: Vocabulary,
        appearance_width: int,
    ) -> None:
        self._photos, self._layouts, self._appearance = photos, layouts, appearance_width
        self._photo_count = len(photos.mask)
        token_of = {word: token for token, word in enumerate(vocabulary.words)}

        def tokens(caption: list[str]) -> Tensor:
            words = [token_of.get(word, token_of["<unk>"]) for word in caption]
            return torch.tensor([vocabulary.start, *words, vocabulary.end][: MOST_WORDS + 2])

        captions = [tokens(caption) for image in images for caption in image.captions]
        self._tokens = pad_sequence(captions, batch_first=True, padding_value=-1)
        self._image = torch.repeat_interleave(torch.tensor([len(i.captions) for i in images]))
        self.photo_captions = int((self._image < self._photo_count).sum())
        self.layout_captions = len(captions) - self.photo_captions
        self._lookalikes = None
        if self.photo_captions and self.layout_captions:
            self._lookalikes = find_lookalikes(
                self._word_counts(self._photo_count, len(images), len(vocabulary)),
                self._word_counts(0, self._photo_count, len(vocabulary)),
            )

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        boxes = (self._layouts.labels, self._layouts.corners) if self._layouts else ()
        for tensor in (self._tokens, self._image, *self._photos, *boxes):
            digest.update(tensor.numpy().data)
        return digest.hexdigest()

    def order(self, photo_passes: float, layout_passes: float) -> Tensor:
        """Caption numbers for a whole run, with both kinds spread evenly through it."""
        numbers, times = [], []
        for first, count, passes in (
            (0, self.photo_captions, photo_passes),
            (self.photo_captions, self.layout_captions, layout_passes),
        ):
            shuffled = torch.cat([torch.randperm(count) for _ in range(int(passes) + 1)])
            numbers.append(first + shuffled[: round(count * passes)])
            times.append(torch.linspace(0, 1, len(numbers[-1])))
        return torch.cat(numbers)[torch.cat(times).argsort(stable=True)]

    def batch(self, captions: Tensor) -> Batch:
        lengths, longest_first = (
            (self._tokens[captions] >= 0).sum(1).sort(descending=True, stable=True)
        )
        captions = captions[longest_first]
        images = self._image[captions]
        is_photo = images < self._photo_count
        features = torch.empty(len(captions), *self._photos.features.shape[1:])
        mask = torch.empty(features.shape[:2], dtype=torch.bool)
        features[is_photo] = self._photos.features[images[is_photo]].float()
        mask[is_photo] = self._photos.mask[images[is_photo]]
        if self._layouts:
            features[~is_photo], mask[~is_photo] = self._layout_rows(
                self._layouts, images[~is_photo] - self._photo_count
            )

        blank = torch.rand(mask.shape) < BLANK_OBJECT_RATE
        blank[:, 0] = False
        blank |= (
            torch.rand(len(mask), 1)
            < torch.where(is_photo, BLANK_PHOTO_RATE, 1 - BORROW_RATE)[:, None]
        )
        features[..., : self._appearance] *= ~blank[..., None]
        return Batch(features, mask, self._tokens[captions, : lengths[0]])

    def _layout_rows(self, layouts: Layouts, chosen: Tensor) -> tuple[Tensor, Tensor]:
        features, mask = layouts.sample(chosen)
        if self._lookalikes is None:
            return features, mask
        lenders = self._lookalikes[chosen, torch.randint(self._lookalikes.shape[1], chosen.shape)]
        lent = PhotoFeatures(self._photos.features[lenders], self._photos.mask[lenders])
        return layouts.borrow_appearance(features, lent), mask

    def _word_counts(self, first: int, last: int, words: int) -> Tensor:
        """Sparse [last - first, V], for the images from `first` up to `last`."""
        image = self._image[:, None].expand_as(self._tokens)
        counted = (self._tokens >= 0) & (image >= first) & (image < last)
        where = torch.stack([image[counted] - first, self._tokens[counted]])
        counts = torch.ones(where.shape[1])
        return torch.sparse_coo_tensor(
            where, counts, (last - first, words), check_invariants=True
        ).coalesce()
