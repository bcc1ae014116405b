"""From what SigLIP and the detection head saw, to rows, keywords and each word's support."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gla.model.encoders.base import Encoding
from gla.model.encoders.configs import SiglipRegionsConfig
from gla.model.encoders.regions.head import area, ramp
from gla.model.encoders.word_rows import TABLE_AXES, WordRows, unit

KEYWORDS = 8
# What a box's class adds to that name's score: for a box that fills the photo, and for a tiny one,
# whose patches tell mostly of its surroundings. The head's other classes get a penalty.
CLASS_BONUS, OTHER_CLASS_PENALTY = (-0.01, 0.06), 0.3
LIKENESS_BONUS = 0.04  # for any noun, times its word vector's similarity to the class's
# Nouns are blended by a softmax of their scores. These are how many, and its temperature.
BOX_NAMES, SUBJECTS, LIKELY_NOUNS = (3, 0.004), (3, 0.005), (24, 0.015)
SUBJECT_WEIGHT = 0.6  # in the scene vector, which is vague about things that training photos lack
PRESENCE_RANGE = (0.25, 0.75)  # the probabilities between which a row tells of a class
STANDOUT_UNIT = 0.01  # of a noun's lead over the mean score of the likely ones
# In those units, or in logits of presence: what a keyword needs, and the most that one hint gives.
KEYWORD_EVIDENCE, LARGEST_EVIDENCE = 1.5, 3.0
FULL_SUPPORT = 8.0  # in logits, for a noun with which all the likely ones agree
# Of every row in the paper's form. SigLIP gives a box about this, and a whole photo less.
EMBEDDING_LENGTH = 16.0
CONFIDENCE_WEIGHTS = ("bias", "best", "worst", "word_score")


class Seen(NamedTuple):
    """What the networks give for a batch of photos."""

    embeddings: Tensor  # [B, 1+n, E] of the whole photo, then of each box
    class_scores: Tensor  # [B, n, K]
    boxes: Tensor  # [B, n, 4]
    presence_logits: Tensor  # [B, K]


class Objects(NamedTuple):
    vectors: Tensor  # [B, n, W] each one's name and appearance
    class_scores: Tensor  # [B, n, K]
    boxes: Tensor  # [B, n, 4]
    presence: Tensor  # [B, K] probabilities


class EmbeddingRows(nn.Module):
    """The paper's form: the embeddings of the photo and of every box, and nothing else."""

    noun_names: Tensor  # of the head's classes

    def __init__(self, tables: Mapping[str, Tensor], embedding: int) -> None:
        super().__init__()
        self.feature_width = embedding
        self.register_buffer("noun_names", tables["noun_names"])

    def encoding(self, seen: Seen, *, with_keywords: bool) -> Encoding:
        scores, labels = seen.class_scores.max(-1)
        mask = functional.pad(scores, (1, 0)) >= 0
        return Encoding(EMBEDDING_LENGTH * unit(seen.embeddings), mask, seen.boxes, labels, scores)


class RegionRows(WordRows):
    """Each of `WordRows` goes on with two columns a class: is it present, and are there several.

    The first K nouns are the head's classes.
    """

    # V is the decoder's vocabulary. An index past the end of the nouns or classes means none.
    table_axes: ClassVar[dict[str, str]] = TABLE_AXES | {
        "noun_names": "U",  # UTF-8, one a line
        "word_nouns": "V",  # the noun of which a word is the singular or the plural
        "word_classes": "VL",  # the classes of which a word implies one
    }
    noun_names: Tensor
    word_nouns: Tensor
    word_classes: Tensor

    def __init__(
        self,
        tables: Mapping[str, Tensor],
        config: SiglipRegionsConfig,
        embedding: int,
        classes: int,
    ) -> None:
        super().__init__(tables, config, embedding, classes)
        self.feature_width += 2 * classes
        self._threshold = config.score_threshold

    def encoding(self, seen: Seen, *, with_keywords: bool) -> Encoding:
        embeddings = unit(seen.embeddings)
        scores = self.noun_scores(embeddings)  # [B, 1+n, N], from one pass over that large table
        voted = self.voted(scene := self.scene_of(embeddings[:, 0]), scores[:, 0])
        objects, labels = self.named_objects(seen, scores[:, 1:])
        features, mask = self.features(scene, voted, objects)
        parts = features, mask, seen.boxes, labels, seen.class_scores.amax(-1)
        if not with_keywords:
            return Encoding(*parts)
        presence = seen.presence_logits
        return Encoding(*parts, _keywords(voted, presence), self._support(voted, presence))

    def named_objects(self, seen: Seen, scores: Tensor) -> tuple[Objects, Tensor]:
        """And each one's noun [B, n], given the nouns' scores [B, n, N] for its box.

        The head's class gives way to a noun that fits far better.
        """
        classes = seen.class_scores / (seen.class_scores.amax(-1, keepdim=True) + 1e-6)
        weights = classes.square() / (classes.square().sum(-1, keepdim=True) + 1e-6)
        likeness = weights @ (self.label_vectors @ self.noun_vectors.T)
        side = area(seen.boxes).relu().sqrt()[..., None]
        bonus = side * CLASS_BONUS[0] + (1 - side) * CLASS_BONUS[1]
        bonus = bonus - OTHER_CLASS_PENALTY * (1 - classes)  # [B, n, K]
        others = scores.shape[-1] - bonus.shape[-1]
        scores = scores + LIKENESS_BONUS * likeness + functional.pad(bonus, (0, others))
        names, nouns = self._blend(scores, *BOX_NAMES)
        vectors = unit(
            names + unit(unit(seen.embeddings[:, 1:]) @ self.scene_map + self.scene_bias)
        )
        presence = seen.presence_logits.sigmoid()
        return Objects(vectors, seen.class_scores, seen.boxes, presence), nouns

    def features(self, scene: Tensor, voted: Tensor, objects: Objects) -> tuple[Tensor, Tensor]:
        """The rows [B, 1+n+k, D], and their mask."""
        scores = objects.class_scores.amax(-1)
        scene = unit(scene + SUBJECT_WEIGHT * self._blend(voted, *SUBJECTS)[0])
        rows = self.rows(scene, voted, objects.vectors, scores, objects.boxes)
        present = ramp(objects.presence, *PRESENCE_RANGE)
        counts = ramp(objects.class_scores, self._threshold - 0.1, self._threshold + 0.1).sum(1)
        several = present * ramp(counts, 1, 3)
        facts = torch.cat([present, several], dim=-1)[:, None].expand(-1, rows.shape[1], -1)
        mask = functional.pad(scores, (1, self.noun_rows), value=1.0) >= self._threshold
        return torch.cat([rows, facts], dim=-1), mask

    def _blend(self, scores: Tensor, count: int, softness: float) -> tuple[Tensor, Tensor]:
        """The mean word vector [..., W] of the best nouns by `scores` [..., N], and the best."""
        best, nouns = scores.topk(min(count, scores.shape[-1]))
        weights = (best / softness).softmax(-1)
        return (weights[..., None] * self.noun_vectors[nouns]).sum(-2), nouns[..., 0]

    def _support(self, voted: Tensor, presence_logits: Tensor) -> Tensor:
        """[B, V]: how well the likely nouns agree with a word's, less its class's absence."""
        agreement = functional.linear(self._blend(voted, *LIKELY_NOUNS)[0], self.noun_vectors)
        of_nouns = functional.pad(FULL_SUPPORT * agreement.relu(), (0, 1))[:, self.word_nouns]
        absence = functional.pad((-presence_logits).clamp(0.0, LARGEST_EVIDENCE), (0, 1))
        return of_nouns - absence[:, self.word_classes].amin(-1)


def _keywords(voted: Tensor, presence_logits: Tensor) -> Tensor:
    """The head decides on its own classes, with SigLIP's help, and SigLIP on the other nouns."""
    likely = voted.topk(min(LIKELY_NOUNS[0], voted.shape[1])).values
    standout = (voted - likely.mean(-1, keepdim=True)) / STANDOUT_UNIT  # [B, N]
    classes = presence_logits.shape[1]
    of_classes = presence_logits + standout[:, :classes].clamp(0.0, LARGEST_EVIDENCE)
    margins = torch.cat([of_classes, standout[:, classes:]], dim=1) - KEYWORD_EVIDENCE
    best, nouns = functional.pad(margins, (0, KEYWORDS), value=-1.0).topk(KEYWORDS)
    return torch.where(best > 0, nouns, -1)


def names_table(names: list[str]) -> Tensor:
    return torch.tensor(list("\n".join(names).encode()), dtype=torch.uint8)


def names_of(table: Tensor) -> tuple[str, ...]:
    return tuple(bytes(table.tolist()).decode(errors="replace").split("\n"))
