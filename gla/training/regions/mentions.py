"""Which words claim that one of the detector's classes is there, and taking such a claim out."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gla.core.vocabulary import Vocabulary
from gla.training.caption_tokens import CaptionTokens

LINKS = 2  # the most classes that a word may stand for
# A noun implies a class if the class has a box in this fraction of the images that it is said of.
# Less is asked of the last word of the class's name, which its boxes may take more narrowly.
IMPLIES, NAME_IMPLIES, FEWEST_USES = 0.85, 0.5, 25
ARTICLES = ("a", "an", "the", "some", "two", "three", "several", "his", "her", "its", "their")
PREPOSITIONS = (
    *("on", "in", "at", "with", "near", "by", "to", "for", "over", "under", "through", "across"),
    *("down", "along", "beside", "behind", "inside", "outside", "into", "onto", "around", "next"),
)
# A phrase with one of these leans on what came before it.
BACK_REFERENCES = ("his", "her", "its", "their", "it", "them", "him", "each")


def link_words(
    captions: CaptionTokens, present: Tensor, word_nouns: Tensor, class_tokens: Sequence[list[int]]
) -> Tensor:
    """[V, LINKS]: the classes of which each word implies one, with repeats; K if there are none.

    `present` [I, K] says which classes have a box in each image, and `class_tokens` spell them.
    """
    is_boxed, classes = present.any(1)[captions.image], present.shape[1]
    tokens, truth = captions.tokens[is_boxed], present[captions.image[is_boxed]].float()
    caption, place = (tokens >= 0).nonzero().T
    where, shape = torch.stack([tokens[caption, place], caption]), (len(word_nouns), len(tokens))
    said = torch.sparse_coo_tensor(where, torch.ones(len(caption)), shape, check_invariants=True)
    # "Tower" implies no clock, though most towers are clock towers: such captions do not count.
    counted = torch.stack([(tokens != own[0]).all(1) for own in class_tokens], dim=1).float()
    uses = said @ counted  # [V, K]
    chance = (said @ (counted * truth)) / uses.clamp(min=1) * (uses >= FEWEST_USES)

    # A frisbee nearly always comes with a person, but so does much else.
    lift = chance - truth.mean(0).nan_to_num()
    is_noun = (word_nouns < word_nouns.max())[:, None]
    implied = functional.one_hot(lift.argmax(1), classes).bool() & (chance >= IMPLIES) & is_noun
    is_last_word = word_nouns[:, None] == word_nouns[[own[-1] for own in class_tokens]]
    is_whole = torch.tensor([len(own) == 1 for own in class_tokens])
    implied |= is_last_word & (is_whole | (chance >= NAME_IMPLIES))
    linked, chosen = functional.pad(implied * (1 + chance), (0, LINKS)).topk(LINKS)
    return torch.where(linked > 0, chosen, torch.where(linked > 0, chosen, classes)[:, :1])


def unsupported_words(word_classes: Tensor, has_class: Tensor) -> Tensor:
    """[B, V]: the words that imply a class, of which `has_class` [B, K] holds none."""
    has_any = functional.pad(has_class, (0, 1))[:, word_classes].any(-1)
    return ~has_any & (word_classes[:, 0] < has_class.shape[1])


class PhraseCutter:
    """Makes "a dog playing with a frisbee in a park" into "a dog playing in a park"."""

    def __init__(self, vocabulary: Vocabulary, is_noun: Tensor) -> None:
        def tokens(words: Sequence[str]) -> set[int]:
            return {token for token, word in enumerate(vocabulary.words) if word in words}

        self._articles, self._prepositions = tokens(ARTICLES), tokens(PREPOSITIONS)
        self._back_references, self._of = tokens(BACK_REFERENCES), tokens(["of"])
        self._nouns = set(is_noun.nonzero()[:, 0].tolist())
        self._participles = {t for t, word in enumerate(vocabulary.words) if word.endswith("ing")}

    def without(self, words: list[int], place: int) -> list[int] | None:
        """None if the word at `place` is the subject."""
        openers = self._articles | self._prepositions
        opening = max((i for i in range(place) if words[i] in openers), default=0)
        end = max((i for i in range(opening) if self._may_end(words, i)), default=None)
        if end is None:
            return None
        after = next((i for i in range(place, len(words)) if words[i] in self._prepositions), None)
        rest = [] if after is None else words[after:]
        stands_alone = (
            rest[1:2] and rest[1] in self._articles and self._back_references.isdisjoint(rest)
        )
        return words[: end + 1] + (rest if stands_alone else [])

    def _may_end(self, words: list[int], place: int) -> bool:
        word, following = words[place : place + 2]
        if following in self._of and not self._prepositions.isdisjoint(words[:place][-2:]):
            return False  # "on top of" and "in the middle of" are prepositions themselves
        if word in self._participles:
            return following in self._prepositions
        is_compound = following in self._nouns and following not in self._participles
        return word in self._nouns and not is_compound
