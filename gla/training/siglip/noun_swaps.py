"""Captions for nouns that captions rarely hold, made by swapping them in for a similar noun."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch

from gla.core.vocabulary import Vocabulary
from gla.datasets import CaptionedImage
from gla.model.encoders.word_rows import WordRows, unit
from gla.training.siglip.word_space import nearest

RARE_BELOW = 40  # uses in all captions
IMAGES_A_NOUN, CAPTIONS_AN_IMAGE = 5, 3
STAND_INS = 3  # the similar nouns whose captions a rare one borrows
FEWEST_IMAGES = 4  # of which a stand-in is a subject


def swapped_images(
    images: Sequence[CaptionedImage], vocabulary: Vocabulary, words: WordRows, first_noun: int
) -> list[CaptionedImage]:
    """For the nouns from row `first_noun` of the tables on. The same on every call."""
    nouns = [vocabulary.words[token] for token in words.noun_tokens.tolist()]
    number_of = {noun: number for number, noun in enumerate(nouns)}
    uses: Counter[str] = Counter()
    about: dict[int, list[CaptionedImage]] = defaultdict(list)
    for image in images:
        holding = Counter(word for caption in image.captions for word in dict.fromkeys(caption))
        uses.update(holding)
        for word, count in holding.items():
            if word in number_of and count > len(image.captions) / 2:
                about[number_of[word]].append(image)
    common = sorted(number for number, found in about.items() if len(found) >= FEWEST_IMAGES)
    rare = [n for n in range(first_noun, len(nouns)) if uses[nouns[n]] < RARE_BELOW]
    if not common or not rare:
        return []

    meanings = torch.cat([unit(words.noun_keys), words.noun_vectors], dim=1)
    chooser = random.Random(0)
    swapped: list[CaptionedImage] = []
    similar = nearest(meanings[rare], meanings[common], STAND_INS).tolist()
    for number, stand_ins in zip(rare, similar, strict=True):
        for turn in range(IMAGES_A_NOUN):
            old = common[stand_ins[turn % len(stand_ins)]]
            holders = [c for c in chooser.choice(about[old]).captions if nouns[old] in c]
            captions = [_swap(c, nouns[old], nouns[number]) for c in holders[:CAPTIONS_AN_IMAGE]]
            swapped.append(CaptionedImage(len(swapped), None, captions))
    return swapped


def _swap(caption: list[str], old: str, new: str) -> list[str]:
    article = "an" if new[0] in "aeiou" else "a"
    return [
        new if word == old else article if word in ("a", "an") and following == old else word
        for word, following in zip(caption, [*caption[1:], ""], strict=True)
    ]
