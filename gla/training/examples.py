"""Examples whose rows are a frozen encoder's features, or are made from layouts."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gla.core.vocabulary import Vocabulary
from gla.datasets import CaptionedImage
from gla.training.caption_tokens import Batch, CaptionTokens, Examples
from gla.training.feature_cache import PhotoFeatures
from gla.training.layouts import Layouts, find_lookalikes

# Blanking appearance makes classes and boxes matter, which is what layouts teach.
BLANK_PHOTO_RATE = 0.1
BLANK_OBJECT_RATE = 0.3
BORROW_RATE = 0.75


class FeatureExamples(Examples):
    """`images` are the photos, then the layouts.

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
        self._photo_count = count = len(photos.mask)
        super().__init__(CaptionTokens([images[:count], images[count:]], vocabulary))
        self._lookalikes = None
        if all(self.captions.captions_a_kind):
            self._lookalikes = find_lookalikes(
                self._word_counts(count, len(images), len(vocabulary)),
                self._word_counts(0, count, len(vocabulary)),
            )

    def _sources(self) -> Iterable[Tensor]:
        boxes = (self._layouts.labels, self._layouts.corners) if self._layouts else ()
        return (*self._photos, *boxes)

    def draw(self, captions: Tensor) -> Batch:
        images = self.captions.image[captions]
        is_photo = images < self._photo_count
        features = torch.empty(len(captions), *self._photos.features.shape[1:])
        mask = torch.empty(features.shape[:2], dtype=torch.bool)
        features[is_photo] = self._photos.features[images[is_photo]].float()
        mask[is_photo] = self._photos.mask[images[is_photo]]
        if self._layouts:
            chosen = images[~is_photo] - self._photo_count
            features[~is_photo], mask[~is_photo] = self._layout_rows(self._layouts, chosen)

        blank = torch.rand(mask.shape) < BLANK_OBJECT_RATE
        blank[:, 0] = False
        whole_rate = torch.where(is_photo, BLANK_PHOTO_RATE, 1 - BORROW_RATE)
        blank |= torch.rand(len(mask), 1) < whole_rate[:, None]
        features[..., : self._appearance] *= ~blank[..., None]
        return Batch(features, mask, self.captions.tokens[captions])

    def _layout_rows(self, layouts: Layouts, chosen: Tensor) -> tuple[Tensor, Tensor]:
        features, mask = layouts.sample(chosen)
        if self._lookalikes is None:
            return features, mask
        choices = torch.randint(self._lookalikes.shape[1], chosen.shape)
        lookalikes = self._lookalikes[chosen, choices]
        lent = PhotoFeatures(self._photos.features[lookalikes], self._photos.mask[lookalikes])
        return layouts.borrow_appearance(features, lent), mask

    def _word_counts(self, first: int, last: int, words: int) -> Tensor:
        """Sparse [last - first, V], for the images from `first` up to `last`."""
        image = self.captions.image[:, None].expand_as(self.captions.tokens)
        counted = (self.captions.tokens >= 0) & (image >= first) & (image < last)
        where = torch.stack([image[counted] - first, self.captions.tokens[counted]])
        counts, shape = torch.ones(where.shape[1]), (last - first, words)
        return torch.sparse_coo_tensor(where, counts, shape, check_invariants=True).coalesce()
