"""Examples in which a caption names only the objects that its rows show."""

import random
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gla.core.vocabulary import Vocabulary
from gla.model.encoders.regions.rows import Objects, RegionRows
from gla.training.caption_tokens import PADDING, Batch, CaptionTokens
from gla.training.regions import simulation
from gla.training.regions.mentions import PhraseCutter, unsupported_words
from gla.training.siglip.examples import WordExamples

SEEN = 0.5  # the presence from which a caption may name a class
# How often one of the objects that a caption names is hidden. The scene still suggests it, so the
# decoder learns that a suggestion is not enough.
HIDING_RATE = 0.3
FALSE_ALARM_RATES = {"layout": 0.5, "text": 0.4}
SHORTEST_CUT = 7  # words; a shorter remainder gives way to another caption of the image
SHORTEST_ENDING = 6  # words
# What a word costs in self-critical training, in CIDEr, if its class is not seen or not mentioned.
UNSEEN_COST, UNMENTIONED_COST = 0.7, 0.7


class RegionExamples(WordExamples):
    words: RegionRows

    def __init__(
        self,
        photos: Objects,
        layouts: tuple[Tensor, Tensor],
        edits_captions: bool,
        captions: CaptionTokens,
        vocabulary: Vocabulary,
        *parts: Any,
    ) -> None:
        """`photos` are what the head found, and `layouts` what `simulation.packed` gives."""
        super().__init__(captions, vocabulary, *parts)
        self._photos, self._layouts, self._edits = photos, layouts, edits_captions
        self._cutter = PhraseCutter(vocabulary, self.words.word_nouns < len(self.words.noun_keys))
        self._classes = len(self.words.label_vectors)
        present = simulation.classes_of(layouts[0], self._classes).float()
        # How often two classes come together. Here and below, -1 indexes a row that is added.
        self._companions = functional.pad(present.T @ present, (0, 0, 0, 1)) + 1
        self._links = functional.pad(self.words.word_classes, (0, 0, 0, 1), value=self._classes)

    def _sources(self) -> Iterable[Tensor]:
        return *super()._sources(), *self._photos, *self._layouts

    def draw(self, captions: Tensor) -> Batch:
        objects, is_false = self._objects(captions, hides=self._edits)
        tokens = self.captions.tokens[captions]
        if self._edits:
            unseen = unsupported_words(self._links, objects.presence >= SEEN)
            captions, tokens = self._truthful(captions, unseen)
        return Batch(*self._rows(captions, objects, is_false), tokens)

    def graded(self, captions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        objects, is_false = self._objects(captions, hides=True)
        links, images = self.words.word_classes, self.captions.image[captions]
        costs = UNSEEN_COST * unsupported_words(links, objects.presence >= SEEN)
        costs += UNMENTIONED_COST * unsupported_words(links, self._mentioned(images))
        return *self._rows(captions, objects, is_false), costs

    def _rows(self, captions: Tensor, objects: Objects, is_false: Tensor) -> tuple[Tensor, Tensor]:
        images, (scene, noun_scores) = self.captions.image[captions], self.describe(captions)
        voted, labels = self.words.voted(scene, noun_scores), objects.class_scores.argmax(-1)
        vectors = simulation.object_vectors(self.words, labels, is_false, scene, voted)
        is_photo = images < self.photo_count
        vectors[is_photo] = self._photos.vectors[images[is_photo]].float()
        return self.words.features(scene, voted, objects._replace(vectors=vectors))

    def _objects(self, captions: Tensor, hides: bool) -> tuple[Objects, Tensor]:
        images, count = self.captions.image[captions], self._photos.boxes.shape[1]
        objects, is_false = simulation.detect(*self._truth(images), self._classes, count)
        is_photo = images < self.photo_count
        for simulated, real in zip(objects[1:], self._photos[1:], strict=True):
            simulated[is_photo] = real[images[is_photo]].float()
        if hides:
            named = self._links[self.captions.tokens[captions], 0]  # [B, T]
            is_named = named < self._classes
            subject = named.gather(1, is_named.int().argmax(1, keepdim=True))
            is_named &= (named != subject) & (torch.rand(len(named), 1) < HIDING_RATE)
            chance, place = (torch.rand(named.shape) * is_named).max(1, keepdim=True)
            hidden = (torch.arange(self._classes) == named.gather(1, place)) & (chance > 0)
            faint = SEEN * torch.rand(hidden.shape).square()
            objects.presence.copy_(torch.where(hidden, faint, objects.presence))
            objects.class_scores.mul_(torch.where(hidden, faint, 1)[:, None])
        return objects, is_false

    def _truth(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Classes [B, T] and corners, and which are false alarms. Text has what it mentions."""
        is_text = images >= self.first_text
        is_layout = ~is_text & (images >= self.photo_count)
        labels = torch.full((len(images), simulation.SLOTS + 1), -1)
        corners = simulation.random_corners(*labels.shape)
        own = (part[images[is_layout] - self.photo_count] for part in self._layouts)
        labels[is_layout, :-1], corners[is_layout, :-1] = own
        mentioned = self._mentioned(images[is_text], first_link=True).int()
        is_there, classes = mentioned.topk(min(simulation.SLOTS, self._classes))
        labels[is_text, : classes.shape[1]] = torch.where(is_there > 0, classes, -1)

        alarms = self._companions[labels[:, 0]].multinomial(1)[:, 0]
        if (lookalikes := self.lookalikes(images[is_text])) is not None:
            alarms[is_text] = self._layouts[0][lookalikes - self.photo_count, 0]
        rate = torch.where(is_text, FALSE_ALARM_RATES["text"], FALSE_ALARM_RATES["layout"])
        is_raised = (torch.rand(len(images)) < rate) & (labels != alarms[:, None]).all(1)
        labels[:, -1] = torch.where(is_raised, alarms, -1)
        is_false = torch.arange(labels.shape[1]) == simulation.SLOTS
        return labels, corners, is_false.expand_as(labels)

    def _mentioned(self, images: Tensor, first_link: bool = False) -> Tensor:
        """[B, K]: the classes that any of an image's captions implies."""
        siblings, _ = self.captions.siblings(images)
        classes = self._links[self.captions.tokens[siblings], : 1 if first_link else None]
        none = torch.zeros(len(images), self._classes + 1, dtype=torch.bool)
        return none.scatter(1, classes.flatten(1), True)[:, :-1]

    def _truthful(self, captions: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor]:
        """Each caption, less its phrases with `unseen` words [B, V+1], or else a sibling with none.

        A subject stays, seen or not.
        """
        siblings, exists = self.captions.siblings(self.captions.image[captions])
        rows = torch.arange(len(captions))[:, None]
        is_true = exists & ~unseen[rows[..., None], self.captions.tokens[siblings]].any(-1)
        captions, tokens = captions.clone(), self.captions.tokens[captions]
        chooser = random.Random(int(torch.randint(2**31, ())))
        for row in unseen[rows, tokens].any(1).nonzero()[:, 0].tolist():
            start, *words, end = tokens[row][tokens[row] != PADDING].tolist()
            while places := unseen[row, words].nonzero()[:, 0].tolist():
                if (shorter := self._cutter.without(words, places[-1])) is None:
                    break
                words = shorter
            others = siblings[row, is_true[row]].tolist()
            if others and (places or len(words) < SHORTEST_CUT):
                captions[row] = chooser.choice(others)
                tokens[row] = self.captions.tokens[captions[row]]
            else:
                # Beam search favours short captions, so a stub must not teach the decoder to end.
                kept = [start, *words, *([end] if len(words) >= SHORTEST_ENDING else [])]
                tokens[row] = PADDING
                tokens[row, : len(kept)] = torch.tensor(kept)
        return captions, tokens
