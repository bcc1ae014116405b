"""Captions as tokens, and the order in which a run takes them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gla.core.vocabulary import Vocabulary
from gla.datasets import CaptionedImage

MOST_WORDS = 40  # of a caption; the rest, and its end, are not learnt
MOST_SIBLINGS = 10
PADDING = -1


class Batch(NamedTuple):
    features: Tensor  # [B, F, D]
    mask: Tensor  # [B, F]
    tokens: Tensor  # [B, 1+T] start, words, end, then PADDING

    def to(self, device: str) -> "Batch":
        return Batch(*(part.to(device) for part in self))


class CaptionTokens:
    """Images and captions are numbered kind by kind: photos, then layouts, then text alone."""

    def __init__(self, kinds: Sequence[Sequence[CaptionedImage]], vocabulary: Vocabulary) -> None:
        token_of = {word: token for token, word in enumerate(vocabulary.words)}
        self.unknown = unknown = token_of["<unk>"]
        images = [image for kind in kinds for image in kind]
        words = ([token_of.get(w, unknown) for w in c] for image in images for c in image.captions)
        rows = [[vocabulary.start, *each, vocabulary.end][: MOST_WORDS + 2] for each in words]
        width = max(map(len, rows))
        self.tokens = torch.tensor([row + [PADDING] * (width - len(row)) for row in rows])  # [C, T]
        self.captions_an_image = torch.tensor([len(image.captions) for image in images])  # [I]
        self.first_caption = self.captions_an_image.cumsum(0) - self.captions_an_image  # [I]
        self.image = torch.repeat_interleave(self.captions_an_image)  # [C]
        self.images_a_kind = [len(kind) for kind in kinds]
        self.captions_a_kind = [sum(len(image.captions) for image in kind) for kind in kinds]

    def siblings(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The first few captions [B, S] of each image, and which of those places are filled."""
        places = torch.arange(MOST_SIBLINGS)
        exists = places < self.captions_an_image[images, None]
        return self.first_caption[images, None] + places * exists, exists


class Examples(ABC):
    """Captions with the rows that the decoder is to write them from."""

    def __init__(self, captions: CaptionTokens, weights: Tensor | None = None) -> None:
        """`weights` [C] average 1, and say how often a pass takes each caption."""
        self.captions, self._weights = captions, weights

    @abstractmethod
    def draw(self, captions: Tensor) -> Batch:
        """Augmented rows, with the tokens to learn from them, in the order of `captions`."""

    def graded(self, captions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Features and their mask, with what each word [B, V] would cost a caption's reward."""
        features, mask, _ = self.draw(captions)
        return features, mask, None

    @abstractmethod
    def _sources(self) -> Iterable[Tensor]:
        """All that the rows are made from."""

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for tensor in (self.captions.tokens, self.captions.image, *self._sources()):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def order(self, *passes: float) -> Tensor:
        """Caption numbers for a whole run, from each kind's passes, spread evenly through it."""
        numbers, times, first = [], [], 0
        for count, kind_passes in zip(self.captions.captions_a_kind, passes, strict=False):
            shuffled = torch.cat([self._pass(first, count) for _ in range(int(kind_passes) + 1)])
            numbers.append(first + shuffled[: round(count * kind_passes)])
            times.append(torch.linspace(0, 1, len(numbers[-1])))
            first += count
        return torch.cat(numbers)[torch.cat(times).argsort(stable=True)]

    def _pass(self, first: int, count: int) -> Tensor:
        shuffled = torch.randperm(count)
        if self._weights is None or not count:
            return shuffled
        # Systematic sampling: a caption comes its weight's number of times, rounded up or down.
        reached = self._weights[first : first + count].double().cumsum(0)
        taken = torch.searchsorted(reached, torch.rand((), dtype=torch.float64) + shuffled)
        return taken.clamp(max=count - 1)


class EndToEndExamples(Examples, ABC):
    """Their rows are computed as they are drawn, so the loss reaches `trained` too."""

    trained: nn.Module  # a copy of a part of the encoder

    @abstractmethod
    def tables(self) -> dict[str, Tensor]:
        """Those of the encoder's tables that `trained` replaces."""
